name: renamed_hermes
version: 1.0.0
description: Changes the parts of Hermes that its provider contract does not promise
