"""Answer a question with a chat model, without PyTorch. The model is converted once:

planer convert hf:HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2.planer
python examples/generate.py smollm2.planer "What does a ribosome do?"
"""

import sys

import planer

model, question = sys.argv[1:]
for piece in planer.generate(planer.read_net(model), [{"role": "user", "content": question}]):
    print(piece, end="", flush=True)
print()
