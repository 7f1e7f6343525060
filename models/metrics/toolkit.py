"""The COCO caption toolkit's scores, with its Java programs run so that any text, locale and installation works."""

import contextlib
import shutil
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import regex
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor import meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

from uncap.models.text.words import split

# METEOR prints and parses numbers in the locale, and a French one has decimal commas.
_JAVA = ["java", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8", "-XX:-UsePerfData"]
# The tokeniser starts a new line at each of these, and METEOR a new field.
_BREAKS = regex.compile(r"[\s\p{Cc}]+|\|{3,}")


@dataclass(frozen=True)
class Scores:
    overall: dict[str, float]
    cider: dict[str, float]
    """Each image's CIDEr."""


@cache
def java_version() -> str | None:
    """None without a Java that runs: macOS has a `java` that only says to install one."""
    if not shutil.which("java"):
        return None
    done = subprocess.run(["java", "-version"], capture_output=True, text=True, check=False)
    lines = [line for line in done.stderr.splitlines() if "version" in line]
    return lines[0] if done.returncode == 0 and lines else None


def tokenise(texts: Sequence[str], language: str = "en") -> list[str]:
    """The toolkit's tokens, or without Java our own, which are nearly the same. It knows English only, so other
    languages get ours too: French is cut at its elisions, and Chinese into characters.

    The toolkit's wrapper writes a file into its own folder, so its jar is fed through a pipe instead.
    """
    texts = [_BREAKS.sub(" ", text) for text in texts]
    if language != "en" or not java_version():
        return [" ".join(split(text)) for text in texts]
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = [
        *_JAVA,
        "-cp",
        str(jar),
        "edu.stanford.nlp.process.PTBTokenizer",
        "-preserveLines",
        "-lowerCase",
    ]
    # A last line of our own shows that no line was lost or added on the way.
    done = subprocess.run(command, input="\n".join([*texts, "end"]).encode(), capture_output=True, check=False)
    *lines, last = done.stdout.decode().rstrip("\n").split("\n")
    if done.returncode or len(lines) != len(texts) or last.strip() != "end":
        raise RuntimeError(f"the toolkit's tokeniser failed: {done.stderr.decode(errors='replace')[-300:]}")
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS) for line in lines
    ]


class Meteor(meteor.Meteor):
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.meteor_p, self.lock = process, threading.Lock()

    def __del__(self) -> None:
        """The toolkit's own waits here for a lock that an interrupted scoring still holds."""


@contextlib.contextmanager
def open_meteor(language: str) -> Iterator[Meteor]:
    jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
    # The toolkit ships METEOR's tables for English alone. Other languages are matched word for word.
    matching = ["-l", "en", "-norm"] if language == "en" else ["-l", "other"]
    command = [*_JAVA, "-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", *matching]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield Meteor(process)
        except (ValueError, BrokenPipeError) as error:
            raise RuntimeError("METEOR's Java program stopped. It needs 2 GB of free memory.") from error
        finally:
            process.kill()


Tokens = dict[str, list[str]]


def tokenised(texts: Mapping[str, Sequence[str]], language: str = "en") -> Tokens:
    tokens = iter(tokenise([text for row in texts.values() for text in row], language))
    return {image: [next(tokens) for _ in row] for image, row in texts.items()}


def score(captions: Mapping[str, str], references: Mapping[str, Sequence[str]], language: str = "en") -> Scores:
    """Every caption's image must have references. METEOR is left out without Java."""
    both = tokenised({image: [caption, *references[image]] for image, caption in captions.items()}, language)
    with open_meteor(language) if java_version() else contextlib.nullcontext() as scorer:
        return score_tokens({i: row[:1] for i, row in both.items()}, {i: row[1:] for i, row in both.items()}, scorer)


def score_tokens(ours: Tokens, theirs: Tokens, scorer: Meteor | None) -> Scores:
    bleu, _ = Bleu(4).compute_score(theirs, ours, verbose=0)
    overall = {f"Bleu_{order}": value for order, value in enumerate(bleu, 1)}
    if scorer:
        overall["METEOR"], _ = scorer.compute_score(theirs, ours)
    overall["ROUGE_L"], _ = Rouge().compute_score(theirs, ours)
    overall["CIDEr"], each = Cider().compute_score(theirs, ours)
    return Scores(
        {name: float(value) for name, value in overall.items()},
        dict(zip(theirs, map(float, each), strict=True)),
    )
