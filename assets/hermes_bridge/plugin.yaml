name: hermes-sandbox
version: 1.0.0
kind: backend
description: Runs the terminal, file tools and execute_code through hermes-sandbox
provides_tools: [list_changes, undo_change]
provides_hooks: [transform_llm_output]
