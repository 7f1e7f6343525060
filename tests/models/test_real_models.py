"""The published weights, which the first run downloads."""

from importlib.resources import files

import pytest
import torch
from PIL import Image

from uncap.models.detected.detectors.base import DetectorConfig
from uncap.models.encoders.base import EncoderConfig
from uncap.models.metrics.wmd import word_movers
from uncap.models.text.corpus import CorpusConfig
from uncap.models.text.encoder import TextEncoder
from uncap.models.text.translation import translate
from uncap.models.vision_models import identify, identify_encoder, load_detector, load_encoder

pytestmark = pytest.mark.slow

PHRASES = ["cat", "cup", "motorcycle", "giraffe"]


def photograph(name):
    return Image.open(files("skimage") / "data" / name).convert("RGB")


@pytest.mark.parametrize("name", ["owlvit", "detr"])
def test_a_detector_finds_what_is_in_each_photograph_alone_or_in_a_batch(name):
    detector = load_detector(identify(DetectorConfig(name=name)), "fp32")
    prepared = [detector.prepare(photograph(file)) for file in ("chelsea.png", "coffee.png", "motorcycle_left.png")]
    found, queries = detector.extract(prepared), detector.embed(PHRASES)
    assert [int(detector.logits(regions, queries).amax(dim=0).argmax()) for regions in found] == [0, 1, 2]
    torch.testing.assert_close(
        detector.extract(prepared[1:2])[0][:5].tensors(), found[1][:5].tensors(), atol=0.01, rtol=0.01
    )


def test_stored_regions_give_the_logits_and_boxes_of_transformers_own_owlvit():
    from transformers import OwlViTForObjectDetection

    detector = load_detector(identify(DetectorConfig(size=768)), "fp32")
    pixels = detector.prepare(photograph("coffee.png"))
    [regions] = detector.extract([pixels])
    mean, deviation = torch.tensor([[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]])[
        ..., None, None
    ]
    tokens = detector._tokenizer(["a photo of a cup"], return_tensors="pt")
    with torch.no_grad():
        theirs = OwlViTForObjectDetection.from_pretrained(detector.folder)(
            pixel_values=(pixels[None] / 255 - mean) / deviation, **tokens
        )
    ours = detector.logits(regions, detector.embed(["cup"]))[:, 0]
    assert float(ours.max()) == pytest.approx(float(theirs.logits.max()), abs=0.02)
    centre = regions.boxes[ours.argmax()].float().view(2, 2).mean(dim=0)
    torch.testing.assert_close(centre, theirs.pred_boxes[0, theirs.logits.argmax(), :2], atol=0.005, rtol=0)


def test_siglip_is_that_of_transformers_and_knows_the_photographs_in_three_languages():
    from transformers import AutoModel, AutoTokenizer

    identity, texts = identify_encoder(EncoderConfig()), ["A Cat", "une tasse de café", "一辆摩托车"]
    encoder = load_encoder(identity)
    pixels = [encoder.prepare(photograph(file)) for file in ("chelsea.png", "coffee.png", "motorcycle_left.png")]
    images, sentences = torch.stack(encoder.extract(pixels)).float(), encoder.embed(texts)
    assert (images @ sentences.float().T).argmax(dim=1).tolist() == [0, 1, 2]
    tokens = AutoTokenizer.from_pretrained(encoder.folder)(
        [text.lower() for text in texts], padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        theirs = AutoModel.from_pretrained(encoder.folder)(tokens.input_ids, torch.stack(pixels) / 127.5 - 1)
    assert (images * theirs.image_embeds).sum(dim=1).mean() > 0.99 < (sentences * theirs.text_embeds).sum(dim=1).min()


def test_the_encoder_finds_the_english_that_a_dictionary_lacks():
    english = TextEncoder(CorpusConfig().encoder).nearest_english(["sac à main", "chien", "自行车"])
    assert english["sac à main"][0] in ("handbag", "bag", "purse") and english["chien"] == ["dog"]
    assert english["自行车"][0] in ("bicycle", "bike")


def test_word_movers_score_knows_a_paraphrase_from_another_scene():
    same, near, far = (
        word_movers({"1": text}, {"1": ["A dog runs."]})["WMD"]
        for text in ("The dog runs", "A puppy sprints.", "A chef cooks.")
    )
    assert same == pytest.approx(1) and same > near > far > 0


def test_t5_translates_into_french():
    dog, nothing = translate(["A dog runs on the beach.", ""], "fr", "google-t5/t5-small")
    assert "chien" in dog and "plage" in dog and nothing == ""
