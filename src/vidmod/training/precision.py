"""Selects bfloat16 where the hardware supports it. Emulated, it is far slower than float32."""

import torch


def has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


CPU_DTYPE = torch.bfloat16 if has_bfloat16("cpu") else torch.float32


def autocast_cpu(enabled: bool = True) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled and has_bfloat16("cpu"))
