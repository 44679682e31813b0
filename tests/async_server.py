"""What the async trainer needs of vLLM and FlashAttention, neither of which runs on a CPU.

The server follows the routes that TRL calls. It really samples from the model, with whichever adapter is named.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from rewardsmith.generation.local.attention import attend_causally

INFO = {
    "lora_config": {"max_lora_rank": 64, "max_loras": 8},
    "parallel_config": {"data_parallel_size": 1},
    "model_config": {"logprobs_mode": "processed_logprobs", "dtype": "torch.float32"},
}


class FlashAttention:
    @staticmethod
    def flash_attn_varlen_func(query, key, value, cu_seqlens_q, cu_seqlens_k, softmax_scale, **_):
        def pieces(packed, ends):
            return packed.transpose(0, 1)[None].split(ends.diff().tolist(), dim=2)

        each = zip(pieces(query, cu_seqlens_q), pieces(key, cu_seqlens_k), pieces(value, cu_seqlens_k), strict=True)
        return torch.cat([attend_causally(*one, None, scale=softmax_scale) for one in each], dim=2)[0].transpose(0, 1)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), _Routes)
        self.url, self.base, self.adapters, self.asked = f"http://127.0.0.1:{self.server_port}", model, {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # The worker hangs up when training ends.

    @torch.no_grad()
    def complete(self, request):
        self.asked.append(request["model"])
        ids, likeliest, chosen = list(request["prompt"]), [], []
        while len(chosen) < request["max_tokens"] and not (chosen and ids[-1] in request["stop_token_ids"]):
            logps = self.adapters[request["model"]](torch.tensor([ids])).logits[0, -1].log_softmax(0)
            ids.append(int(logps.argmax() if request["top_k"] == 1 else logps.exp().multinomial(1)))
            chosen.append(float(logps[ids[-1]]))
            likeliest.append({f"token_id:{n}": float(logps[n]) for n in [*logps.topk(8).indices.tolist(), ids[-1]]})
        ending = "stop" if ids[-1] in request["stop_token_ids"] else "length"
        logprobs = {"token_logprobs": chosen, "top_logprobs": likeliest}
        return {"choices": [{"token_ids": ids[-len(chosen) :], "logprobs": logprobs, "finish_reason": ending}]}


class _Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply({"vllm_config": INFO, "data": [{"max_model_len": 256}]})

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        if self.path == "/v1/load_lora_adapter":
            base = AutoModelForCausalLM.from_pretrained(server.base)
            server.adapters[request["lora_name"]] = PeftModel.from_pretrained(
                base, request["lora_path"]
            ).merge_and_unload()
        self._reply(server.complete(request) if self.path == "/v1/completions" else {})

    def _reply(self, content):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
