# List prices in US dollars per hour, for estimates. Override any of them in config.yaml:
#
#   hermes_sandbox:
#     prices:
#       e2b: {vcpu: 0.04}
#
# `vcpu` is one virtual CPU, `memory_gib` one GiB, and `gpu_NAME` one GPU. Storage is left out of estimates.
daytona:
  date: 2026-05-25
  source: a third party's copy of daytona.io/pricing, for the v0 platform; no v2 rates were found
  rates: {vcpu: 0.0504, memory_gib: 0.0162}
e2b:
  date: 2026-12-25
  source: an undated copy of e2b.dev/docs/billing, read on that day
  rates: {vcpu: 0.0504, memory_gib: 0.0162}
modal:
  date: 2026-11
  source: third parties' quotations of modal.com/pricing; a Modal core is two vCPUs
  rates:
    vcpu: 0.070956
    memory_gib: 0.024012
    gpu_t4: 0.5904
    gpu_l4: 0.7992
    gpu_a10: 1.1016
    gpu_l40s: 1.9512
    gpu_a100-40gb: 2.0988
    gpu_a100-80gb: 2.4984
    gpu_rtx-pro-6000: 3.0312
    gpu_h100: 3.9492
    gpu_h200: 4.5396
    gpu_b200: 6.2496
vercel_sandbox:
  date: 2026-07-17
  source: third parties' quotations of vercel.com/docs/sandbox/pricing; CPU is billed only while busy
  rates: {vcpu: 0.128, memory_gib: 0.0212}
