# Temporal's dynamic config. Its defaults add latency to each step and each retry of an agent.
history.transferProcessorMaxPollRPS:
  - value: 10000
history.transferProcessorUpdateAckInterval:
  - value: 1s
history.timerProcessorMaxTimeShift:
  - value: 50ms
history.workflowIdReuseMinimalInterval:
  - value: 0s
system.enableActivityEagerExecution:
  - value: true
frontend.enableServerVersionCheck:
  - value: false
