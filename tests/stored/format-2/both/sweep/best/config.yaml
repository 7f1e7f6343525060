format: uncap run folder
format_version: 2
key: bd6fe80a84d1c49c
settings:
  method: matched
  seed: 0
  corpus:
    language: en
    encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    pair_repeats: 3
    min_words: 3
    max_words: 30
    max_repeats: 20
    max_texts: 200000
    min_count: null
    max_vocabulary: 3000
    tokens: subwords
    cleaning: 2
    split_paragraphs: true
    held_out: 0.02
  extractor:
    epochs: 10
    learning_rate: 0.003
    max_labels: 1000
  matching:
    by: both
    images: 4096
    embedded: 3000
    explained: 0.5
    term_weight: 0.3
  pairing:
    max_terms: 4000
    max_regions: 2000000
    regions: 12
    concepts: 12
    frequency_weight: 0.3
    candidates: 3
    hub_sentences: 50
    searched: 8192
    retrieved: 30
    sharpness: 1.0
    hub_weight: 0.6
    nearest: 12
    own_weight: 1.0
    real_share: 0.4
  captioner:
    width: 16
    feed_forward: 16
    heads: 4
    encoder_layers: 0
    decoder_layers: 1
    dropout: 0.0
    feature_noise: 0.5
  training:
    epochs: 1
    min_epoch: 2000
    max_epoch: 25000
    batch_size: 40
    learning_rate: 0.01
    schedule: cosine
    momentum: 0.9
    weight_decay: 0.05
    label_smoothing: 0.1
    max_gradient_norm: 1.0
    self_critical_epochs: 0
    self_critical_rate: 0.0002
    self_critical_samples: 4
    precision: fp32
    checkpoint_steps: 500
  decoding:
    beams: 3
    min_words: 3
    max_words: 24
    length_penalty: 1.0
    no_repeat: 0
    blocked: []
    translate: null
    translator: google-t5/t5-small
  reranking:
    sentences: 100
    neighbours: 250
    temperature: 3.0
    guidance: 0.0
    shortlist: 256
    weight: 6.0
    unsupported: 1.0
    hub_weight: 0.75
    expansion: 0.2
named:
- captioner.dropout
- captioner.feature_noise
- captioner.feed_forward
- captioner.width
- decoding.beams
- decoding.length_penalty
- matching.by
- matching.term_weight
- pairing.sharpness
- reranking.sentences
- training.batch_size
- training.epochs
- training.learning_rate
- training.min_epoch
- training.precision
inputs:
  sentences:
    source: /srv/example/sentences.txt
    count: 528
    hash: 761b7e59bea6a3f3
  terms:
    count: 32
    hash: 7a06afd5b7f23af1
  relationships:
    hash: 1d8fc6ceb1f94c63
  labels:
    hash: 1d8fc6ceb1f94c63
  images:
    source: /srv/example/both/run/store
    count: 24
    hash: c2fe369acc2352e6
versions:
  python: 3.11.7
  uncap: 0.1.0
  ray: 2.61.0
  torch: 2.13.0+cpu
  transformers: 5.27.1
  pyarrow: 27.0.0
