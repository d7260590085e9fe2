# keeper = "StateHolder.session_data"
# remedies = ["capacity"]
# needs = ["gradio", "httpx"]
import os
import sys

os.environ.update(GRADIO_ANALYTICS_ENABLED="False", HF_HUB_DISABLE_TELEMETRY="1")

import gradio as gr
import httpx

import leakrepro

with gr.Blocks() as demo:
    gr.Button().click(lambda: bytearray(b"x") * 2**19, None, gr.State(), api_name="load", queue=False)

options = {"state_session_capacity": 10} if "capacity" in sys.argv else {}
_, url, _ = demo.launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, ssr_mode=False, **options)
with httpx.Client(base_url=url, trust_env=False) as browser:
    for visitor in range(200):
        browser.post("gradio_api/run/load", json={"data": [], "session_hash": f"v{visitor}"}).raise_for_status()
        leakrepro.step()
demo.close()
