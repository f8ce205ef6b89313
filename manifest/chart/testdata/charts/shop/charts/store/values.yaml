port: 6379
service: {port: 6379, protocol: TCP}
