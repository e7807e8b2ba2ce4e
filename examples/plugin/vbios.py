from nodecheck import Findings, Gpus, check, ok, warn


@check("gpu.site-vbios", causes=["gpu-vbios-differs"])
def site_vbios(gpus: Gpus, *, approved: str = "96.00.99.00.01") -> Findings:
    """Each GPU has the VBIOS that this site approved."""
    for vbios in sorted({gpu.vbios for gpu in gpus.devices if gpu.vbios}):
        yield ok() if vbios == approved else warn("gpu-vbios-differs", f"VBIOS {vbios} is not {approved}")
