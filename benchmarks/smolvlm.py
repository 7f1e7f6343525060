"""A small vision-language model beside our default, on the same sample of each set's test images.

One prompt shows it sentences of the corpus, which is all that it can learn of the field without training. It often
copies those, so the other shows none.
"""

import random
import re
import time

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from rows import Row, RowRunner
from scoring import Scorer
from sets import parser_with_sets, read_sets
from uncap.models.metrics.intervals import interval
from uncap.models.vision.images import decode

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPTS = {
    "plain": "Provide a one-sentence caption for the provided image.",
    "examples": "Here are captions of other pictures:\n{}\nWrite one short caption of this picture in the same style.",
}
# No reference begins so.
_OPENING = re.compile(r"^In (this|the) (image|picture),? ((we|I) can see |there (is|are) )?")


class Captioner:
    """In its fastest setting: one tile of the image, and greedy decoding."""

    def __init__(self) -> None:
        self._processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
        self._model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32).eval()

    @torch.inference_mode()
    def __call__(self, image: bytes, prompt: str) -> str:
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        text = self._processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = self._processor(text=text, images=[decode(image)], return_tensors="pt")
        written = self._model.generate(**inputs, max_new_tokens=24, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        answer = self._processor.decode(written, skip_special_tokens=True).strip()
        return _OPENING.sub("", answer).partition("\n")[0].partition(". ")[0]


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="+", metavar="SET")
    parser.add_argument("--sample", type=int, default=30)
    parser.add_argument("--prompt", choices=PROMPTS, default="plain")
    arguments, theirs, runner = parser.parse_args(), Captioner(), RowRunner()
    for name in arguments.names:
        data, chance = read_sets(arguments)[name], random.Random(0)
        data.require("encoder")
        scorer, sentences = Scorer(data), data.path("sentences").read_text().splitlines()
        captions, *_ = runner.captions(Row(data, {"seed": 0}), scorer)
        sample, start = chance.sample(range(len(captions)), arguments.sample), time.process_time()
        ours = np.array(scorer(captions)["each"])[sample]
        # The other images keep their captions, so that CIDEr weighs words by the whole set's references.
        for place in sample:
            prompt = PROMPTS[arguments.prompt].format("\n".join(chance.sample(sentences, 3)))
            captions[place] = theirs((data.path("test") / scorer.ids[place]).read_bytes(), prompt)
        seconds, each = (time.process_time() - start) / len(sample), np.array(scorer(captions)["each"])[sample]
        figures = "{:.3f} ({:.3f} to {:.3f})".format
        print(f"{name}: SmolVLM {figures(each.mean(), *interval(each))}, ours {figures(ours.mean(), *interval(ours))}.")
        print(
            f"  {seconds:.1f} CPU seconds an image. For example: {' | '.join(captions[n] for n in sample[:4])}",
            flush=True,
        )


if __name__ == "__main__":
    main()
