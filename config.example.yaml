# An example of ~/.hermes/config.yaml. Hermes Agent reads the same file, and every key is optional.
# Secrets go in .env beside it: `hermes-sandbox config set DAYTONA_API_KEY` asks for one.
# `hermes-sandbox config show` lists every setting in force. See docs/configuration.md.

terminal:
  backend: docker              # a name from `hermes-sandbox backends`
  timeout: 180                 # seconds that one command may take
  lifetime_seconds: 300        # an idle sandbox stops after this long

  container_persistent: true   # false gives each session a sandbox that is destroyed when it closes
  container_cpu: 1             # for all three, 0 means no limit
  container_memory: 5120       # MB
  container_disk: 51200        # MB

  docker_image: python:3.13-slim
  docker_volumes:
    - pip-cache:/root/.cache/pip

  # Runs inherit nothing from .env unless it is listed here. A provider's or a model's key cannot be.
  env_passthrough: [DATABASE_URL]

approvals:
  mode: manual                 # "off" asks nothing; what is blocked stays blocked
  timeout: 300                 # seconds; no answer is a denial
  deny:                        # globs for commands that never run
    - "*terraform destroy*"

command_allowlist:             # commands, globs or rule names that run unasked
  - "docker restart dev-*"

plugins:
  enabled: []

# Only hermes-sandbox reads this section.
hermes_sandbox:
  # backend: docker            # decides under the bridge, or with follow_hermes: false
  # project: auto              # mount the caller's repository; or one fixed folder, like ~/code/app

  jail_paths: ["~/datasets:ro"]   # more of this machine for the jail; writable without :ro

  mirror_include: [data/small.csv]   # ignored or private files that a mirror carries all the same

  allow_hosts: [api.example.com, "db.internal:5432", "*.example.org"]   # reached without a question

  backends:                    # your own, each over the keys of `terminal`
    jail:                      # these can stand above too, but a backend that cannot enforce them then refuses to run
      network: ask             # ask, open or off
      deny_hosts: []
      # secrets:               # the sandbox sees a placeholder; the value comes from .env or the caller
      #   GH_TOKEN: [github.com, api.github.com]
    gpu-box:
      backend: ssh
      ssh_host: gpu01.example.com
      timeout: 3600
      # project: auto          # mirror the caller's repository there. The general setting never sends files away
    train: {backend: slurm, slurm_host: login1, slurm_partition: gpu, slurm_gres: "gpu:1"}
    farm: {backend: kubernetes, kubernetes_namespace: agents, kubernetes_image: "python:3.13"}

  agent_backends: [gpu-box]    # what an agent may choose beside the default
  # approving_chats: [telegram]   # everyone whom Hermes's gateway lets in there may approve
  waive_persistent: false      # true also skips approval for harm to a persistent sandbox's own files
  trust_undo: false            # true: do not ask about what undo can wholly restore

  undo:                        # the record of what runs change in a project
    enabled: true
    days: 7
    max_mb: 2048               # for all projects together

  rules:
    - command: make deploy
      verdict: ask
      reason: it reaches production

  daily_budget: 5              # estimated dollars; past it, no billed sandbox starts
  prices:                      # dollars an hour, where yours differ from the list price
    daytona: {vcpu: 0.04}

  code:
    folder: knowledge/hermes/Code   # where code artifacts are kept, under the Hermes home
  # make:                      # `hermes-sandbox make setup` writes the rest of this
  #   api_shells:              # what an artifact may call; anything but GET asks
  #     - {scenario: 4321, methods: [GET, POST], paths: [v1/users/me/messages]}
