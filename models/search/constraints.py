"""What may not come next in a caption."""

import torch
from torch import Tensor

from uncap.models.search.config import DecodingConfig
from uncap.models.search.shortlist import Shortlist
from uncap.models.text.blocking import BlockList
from uncap.models.text.tokenizers import Tokenizer
from uncap.models.text.vocabulary import END, PAD, START, UNKNOWN
from uncap.models.text.words import split

_SPARE_BEAMS = 8


class Constraints:
    def __init__(self, tokenizer: Tokenizer, config: DecodingConfig, device: torch.device) -> None:
        self._tokenizer, self._config, self._blocked = tokenizer, config, BlockList(config.blocked)
        self._begun, self._unfinished = tokenizer.words_begun.to(device), tokenizer.unfinished.to(device)
        self._inside = tokenizer.inside_words.to(device)
        self._barred, self._most_begun = tokenizer.barred(self._blocked), int(tokenizer.words_begun.max())
        self._marks = tokenizer.marks.nonzero()[:, 0].to(device)
        self.max_tokens = config.max_words * tokenizer.tokens_a_word
        if tokenizer.longest:  # The words are counted as they come, however many tokens they take.
            needed = max(tokenizer.longest, config.min_words * tokenizer.tokens_a_word)
            self.max_tokens = needed if tokenizer.tokens_a_word > 1 else min(needed, config.max_words)
        # A blocked word shows only once it has been written, so a search needs other beams to go on with.
        self.beams = config.beams if self._barred is not None else max(config.beams, _SPARE_BEAMS)

    def forbid(self, scores: Tensor, tokens: Tensor, among: Shortlist) -> None:
        """Strikes from (images, beams, shortlist) scores what may not follow the (images, beams, length) tokens."""
        scores[..., [PAD, START, UNKNOWN]] = -torch.inf
        if len(self._marks):
            among.strike(scores, self._marks.repeat(*tokens.shape[:2], 1))
        self._keep_length(scores, tokens, among)
        self._keep_unblocked(scores, tokens, among)
        length, run = tokens.shape[2], self._config.no_repeat
        if not run and length > 1 and self._tokenizer.tokens_a_word > 1:
            # Text as it is may double a word. A third time, the search is in a loop that it would never leave.
            last = tokens[..., -1:]
            among.strike(scores, torch.where((last == tokens[..., -2:-1]) & (self._begun[last] > 0), last, PAD))
        if run and length:
            repeats = tokens[..., -1:]
            if length >= run:
                earlier = tokens.unfold(2, run, 1)
                same_start = (earlier[..., :-1] == tokens[:, :, None, length - run + 1 :]).all(dim=-1)
                repeats = torch.cat([repeats, torch.where(same_start, earlier[..., -1], PAD)], dim=2)
            among.strike(scores, torch.where(self._begun[repeats] > 0, repeats, PAD))

    def _keep_length(self, scores: Tensor, tokens: Tensor, among: Shortlist) -> None:
        words, length = self._begun[tokens].sum(dim=2), tokens.shape[2]
        scores[..., END].masked_fill_(words < self._config.min_words, -torch.inf)
        if length:
            # Finite, so that a caption that can end no other way still ends.
            scores[..., END] -= 100 * self._unfinished[tokens[..., -1]]
        else:
            scores.masked_fill_(among.picked(self._inside), -torch.inf)
        if (length + 1) * self._most_begun > self._config.max_words:
            full = words + self._most_begun > self._config.max_words
            begun = among.picked(self._begun).expand_as(scores)[full]
            scores[full] = scores[full].masked_fill(words[full][:, None] + begun > self._config.max_words, -torch.inf)

    def _keep_unblocked(self, scores: Tensor, tokens: Tensor, among: Shortlist) -> None:
        if self._barred is None:
            texts = map(self._tokenizer.decode, tokens.flatten(0, 1).tolist())
            hit = torch.tensor([self._blocked.hits(split(text)) for text in texts], device=scores.device)
            # "Cat" may yet become "cattle". Until it does, the caption cannot end.
            scores.masked_fill_(hit.view(*tokens.shape[:2], 1) & ~among.picked(self._inside), -torch.inf)
            return
        alone = tokens.new_tensor([run[0] for run in self._barred if len(run) == 1])
        among.strike(scores, alone.repeat(*tokens.shape[:2], 1))
        for *start, last in self._barred:
            if 0 < len(start) <= tokens.shape[2]:
                follows = (tokens[..., -len(start) :] == tokens.new_tensor(start)).all(dim=-1, keepdim=True)
                among.strike(scores, torch.where(follows, last, PAD))
