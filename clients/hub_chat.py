"""huggingface_hub's InferenceClient, streaming."""

import os

from huggingface_hub import InferenceClient

URL = os.environ.get("GRIFFIN_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("GRIFFIN_API_KEY", "unused")

client = InferenceClient(base_url=URL, api_key=KEY)
messages = [{"role": "user", "content": "What does river mean?"}]
for chunk in client.chat_completion(messages, temperature=0, stream=True):
    print(chunk.choices[0].delta.content, end="", flush=True)
print()
