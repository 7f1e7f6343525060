"""A small vision-language model beside our default, on the same sample of each set's test images.

One prompt shows it sentences of the corpus, which is all that it can learn of the field without training. It often
copies those, so the other shows none.
"""

import random
import re
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import uncap
from machine import processor
from rows import Row, RowRunner
from scoring import Scorer
from sets import parser_with_sets, read_sets
from timing import own_clock, seconds
from uncap.cluster.storage import Location
from uncap.models.images.decoding import decode
from uncap.models.metrics.intervals import interval
from uncap.pipelines.stored.bundles import write_bundle

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPTS = {
    "plain": "Provide a one-sentence caption for the provided image.",
    "examples": "Here are captions of other pictures:\n{}\nWrite one short caption of this picture in the same style.",
}
_BATCH = 15
# No reference begins so.
_OPENING = re.compile(r"^In (this|the) (image|picture),? ((we|I) can see |there (is|are) )?")


class Captioner:
    """In its fastest setting: batches, one tile of each image, and greedy decoding."""

    def __init__(self, dtype: str) -> None:
        self._processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False, padding_side="left")
        self._model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=dtype).eval()

    @torch.inference_mode()
    def __call__(self, files: Sequence[Path], prompts: Sequence[str]) -> list[str]:
        chats = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}] for text in prompts]
        texts = self._processor.apply_chat_template(chats, add_generation_prompt=True)
        images = [[decode(file.read_bytes())] for file in files]
        inputs = self._processor(text=texts, images=images, padding=True, return_tensors="pt")
        written = self._model.generate(**inputs, max_new_tokens=24, do_sample=False)[:, inputs["input_ids"].shape[1] :]
        answers = self._processor.batch_decode(written, skip_special_tokens=True)
        return [_OPENING.sub("", answer.strip()).partition("\n")[0].partition(". ")[0] for answer in answers]


def rates(theirs: Captioner, model: Path, files: Sequence[Path], prompts: Sequence[str]) -> str:
    """From files to captions, in this process and in turns, with both models loaded. It writes one batch."""
    ours, few = partial(uncap.load(model).caption, files), min(len(prompts), _BATCH)
    ways = partial(theirs, files[:few], prompts[:few]), ours, partial(ours, guess=True)
    their_time, *times = seconds(*ways, turns=1, clock=own_clock())
    their_rate, (rate, guessing) = few / their_time, (len(files) / taken for taken in times)
    return (
        f"Images a second on {processor()}, threads: {torch.get_num_threads()}. SmolVLM {their_rate:.2f}, ours "
        f"{rate:.2f} ({rate / their_rate:.1f}×), and with --guess {guessing:.2f} ({guessing / their_rate:.1f}×)."
    )


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="+", metavar="SET")
    parser.add_argument("--sample", type=int, default=30)
    parser.add_argument("--prompt", choices=PROMPTS, default="plain")
    parser.add_argument("--dtype", default="float32", help="SmolVLM's; bfloat16 is faster where the processor has it")
    parser.add_argument("--rates-of", type=Path, metavar="MODEL", help="only time it, beside this trained model")
    arguments, runner = parser.parse_args(), RowRunner()
    theirs, figures = Captioner(arguments.dtype), "{:.3f} ({:.3f} to {:.3f})".format
    for name in arguments.names:
        data, chance = read_sets(arguments)[name], random.Random(0)
        scorer, sentences, row = Scorer(data), data.path("sentences").read_text().splitlines(), Row(data, {"seed": 0})
        sample = chance.sample(range(len(scorer.ids)), arguments.sample)
        files = [data.path("test") / scorer.ids[n] for n in sample]
        prompts = [PROMPTS[arguments.prompt].format("\n".join(chance.sample(sentences, 3))) for _ in sample]
        if arguments.rates_of:
            print(f"{name}: {rates(theirs, arguments.rates_of, files, prompts)}", flush=True)
            continue
        data.require("encoder")
        captions, *_ = runner.captions(row, scorer)
        ours = np.array(scorer(captions)["each"])[sample]
        written = [
            text for at in range(0, len(files), _BATCH) for text in theirs(files[at:][:_BATCH], prompts[at:][:_BATCH])
        ]
        # The other images keep their captions, so that CIDEr weighs words by the whole set's references.
        for place, text in zip(sample, written, strict=True):
            captions[place] = text
        each = np.array(scorer(captions)["each"])[sample]
        print(f"{name}: SmolVLM {figures(each.mean(), *interval(each))}, ours {figures(ours.mean(), *interval(ours))}.")
        with tempfile.TemporaryDirectory() as folder:
            write_bundle(runner.bundle(row), Location.of(folder) / "model")
            print(f"  {rates(theirs, Path(folder) / 'model', files, prompts)}")
        print(f"  For example: {' | '.join(written[:4])}", flush=True)


if __name__ == "__main__":
    main()
