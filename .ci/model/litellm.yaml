# LiteLLM in front of llama.cpp. It retries nothing, so that the tests see each failure.
model_list:
  - model_name: smol
    litellm_params:
      model: hosted_vllm/smol
      api_base: os.environ/LLAMA_URL
      api_key: unused
router_settings:
  disable_cooldowns: true
  num_retries: 0
litellm_settings:
  num_retries: 0
  telemetry: false
