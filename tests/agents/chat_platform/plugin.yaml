name: chat_platform
version: 1.0.0
kind: platform
description: A messaging service for tests
