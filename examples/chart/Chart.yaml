apiVersion: v2
name: greeter
description: A small chart for the manual.
version: 1.0.0
appVersion: "1.27"
