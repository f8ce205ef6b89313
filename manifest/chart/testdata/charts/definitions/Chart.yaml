name: definitions
version: 0.3.0
