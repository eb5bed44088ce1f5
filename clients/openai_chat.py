"""A streamed answer, and then one that follows a JSON schema."""

import os
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel

URL = os.environ.get("GRIFFIN_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("GRIFFIN_API_KEY", "unused")


class Word(BaseModel):
    kind: Literal["noun", "verb", "adjective"]
    is_common: bool


client = OpenAI(base_url=f"{URL}/v1", api_key=KEY)
model = client.models.list().data[0].id
messages = [{"role": "user", "content": "What does river mean?"}]

stream = client.chat.completions.create(model=model, messages=messages, temperature=0, stream=True)
for chunk in stream:
    print(chunk.choices[0].delta.content, end="", flush=True)

reply = client.chat.completions.parse(model=model, messages=messages, response_format=Word)
print(f"\n{reply.choices[0].message.parsed!r}")
