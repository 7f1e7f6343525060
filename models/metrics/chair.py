"""CHAIR (Rohrbach et al., 2018): how often captions name an object that is not in the image."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from uncap.models.text.english import singular
from uncap.models.text.words import split

# Before the name of another class these describe it: a passenger train carries no visible passenger.
_MODIFIERS = {"baby", "adult", "passenger"}


class Chair:
    def __init__(self, names: Mapping[str, Iterable[str]]) -> None:
        """`names` gives each class the other words for it. A class's own name beats being another's synonym."""
        self._classes = {_key(other): name for name, others in names.items() for other in others if _key(other)}
        self._classes |= {_key(name): name for name in names}

    def named(self, text: str) -> list[str]:
        """The class of each mention. The longest phrase wins, so a hot dog is no dog."""
        words, found, start = _key(text), [], 0
        while start < len(words):
            length = next((n for n in (3, 2, 1) if words[start : start + n] in self._classes), 0)
            modifies = words[start] in _MODIFIERS and words[start + 1 : start + 2] in self._classes
            if length and not modifies:
                found.append(self._classes[words[start : start + length]])
            start += 1 if modifies else max(length, 1)
        return found

    def score(
        self,
        captions: Mapping[str, str],
        references: Mapping[str, Sequence[str]],
        instances: Mapping[str, Collection[str]],
    ) -> dict[str, float]:
        """Over the images of `instances`. An object is there if it has a box or a reference names it."""
        wrong_captions = wrong = mentions = 0
        for image, boxed in instances.items():
            there = {*boxed, *(name for text in references[image] for name in self.named(text))}
            named = self.named(captions[image])
            mentions += len(named)
            wrong += sum(name not in there for name in named)
            wrong_captions += not there.issuperset(named)
        return {"CHAIRs": wrong_captions / len(instances), "CHAIRi": wrong / max(1, mentions)}


def _key(text: str) -> tuple[str, ...]:
    return tuple(map(singular, split(text)))
