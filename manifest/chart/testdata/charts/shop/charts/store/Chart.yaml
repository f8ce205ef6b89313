apiVersion: v2
name: store
version: 2.1.5
