"""The invented world in long sentences, in Chinese and in Thai. All of them are model-written."""

import itertools
import random

from uncap.models.text.words import split

_ASIDES = (
    ("Early in the morning, before anybody else has come out,", "Late in the day, as the light begins to fade away,"),
    ("while a cold wind blows in from the hills", "while some children watch from behind a low fence"),
    ("and a few thin clouds drift slowly across the sky,", "and an old man waits quietly beside his bicycle,"),
    ("so that the whole scene has a calm and gentle mood", "so that nothing else seems to matter very much"),
    ("which you may want to share with your closest friends.", "which a visitor would remember for many long years."),
)
_WORDS = {
    "English": ("black white brown", "dog cat horse bird", "beach street field"),
    "Chinese": ("黑 白 黄", "狗 猫 马 鸟", "山 湖 街"),
    "Thai": ("ดำ ขาว เหลือง", "สุนัข แมว ม้า นก", "ชายหาด ถนน ทุ่งหญ้า"),
}
_FORMS = {
    "English": [
        "{} a {{0}} {{1}} stands all alone on the {{2}}, {} {} {} {}".format(*asides)
        for asides in itertools.product(*_ASIDES)
    ],
    "Chinese": [
        f"{start}一只{{0}}{{1}}独自在{{2}}上慢慢地走着，{end}。"
        for start in ("清晨的阳光刚刚照进来的时候，", "傍晚的天色渐渐暗下来的时候，")
        for end in ("远处还有几个孩子正在开心地玩耍", "旁边有一位老人安静地等着他的朋友")
    ],
    "Thai": [
        f"{start} {{1}}สี{{0}}ตัวหนึ่งกำลังเดินอยู่ที่{{2}} {end}"
        for start in ("ในตอนเช้าที่อากาศเย็นสบาย", "ในตอนเย็นก่อนพระอาทิตย์ตก")
        for end in ("โดยมีเด็กหลายคนยืนดูอยู่ห่างออกไป", "ขณะที่ชายชรานั่งรอเพื่อนอย่างเงียบสงบ")
    ],
}
LANGUAGES = list(_WORDS)


def scenes_in(language):
    return list(itertools.product(*map(str.split, _WORDS[language])))


def sentences_in(language):
    """Those in English have about 60 words. Those in Thai have no stop."""
    chance, forms = random.Random(0), _FORMS[language]
    return [form.format(*scene) for scene in scenes_in(language) for form in chance.sample(forms, min(8, len(forms)))]


def shown_in(scene):
    return split(" ".join(scene))
