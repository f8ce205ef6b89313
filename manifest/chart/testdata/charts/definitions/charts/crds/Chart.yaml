apiVersion: v2
name: crds
version: 0.0.0
