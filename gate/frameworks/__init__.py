"""On the submit host: how Megatron, MaxText, SGLang and rccl-tests are launched."""
