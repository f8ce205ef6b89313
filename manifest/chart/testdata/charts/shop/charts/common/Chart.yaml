apiVersion: v2
name: common
version: 1.0.3
type: library
