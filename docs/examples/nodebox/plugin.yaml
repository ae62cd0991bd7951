name: nodebox
version: 1.0.0
description: An example that runs commands on this machine
kind: backend
command: [node, provider.js]
