"""LangChain's ChatOpenAI, streaming."""

import os

from langchain_openai import ChatOpenAI

URL = os.environ.get("GRIFFIN_URL", "http://127.0.0.1:8000")
KEY = os.environ.get("GRIFFIN_API_KEY", "unused")

# An empty name means whichever model is served.
llm = ChatOpenAI(base_url=f"{URL}/v1", api_key=KEY, model="", temperature=0)
for chunk in llm.stream([("system", "Be brief."), ("user", "What does river mean?")]):
    print(chunk.content, end="", flush=True)
print()
