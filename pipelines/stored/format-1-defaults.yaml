# The defaults of the release that wrote format 1: most methods', and then each method's own. Never change them.
usual:
  method: matched
  seed: 0
  corpus: {language: en, encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, pair_repeats: 3, min_words: 3,
    max_words: 30, max_repeats: 20, min_count: null, max_vocabulary: 5000, split_paragraphs: true, held_out: 0.02}
  extractor: {epochs: 10, learning_rate: 0.003, max_labels: 1000}
  pairing: {max_terms: 4000, max_regions: 2000000, regions: 12, concepts: 6, frequency_weight: 0.6, candidates: 3, hub_sentences: 50,
    searched: 8192, shown: 4, bank_size: 256, attributes: true, relationships: true, richer: replace, coverage: 1.0, prepositions: false,
    dropped: 0.4, added: 3, replaced: nothing, overlap: 2}
  captioner: {width: 192, feed_forward: 384, heads: 4, encoder_layers: 0, decoder_layers: 1, dropout: 0.1, feature_noise: 0.5,
    grain: none, attribute_aggregator: true, object_aggregator: true, relation_aggregator: true, residual: true, views: 4,
    attention_width: 64, attention: true, align: true, cycle_weight: 10.0, feeding: a5}
  training: {epochs: 5, min_epoch: 4000, max_epoch: 25000, batch_size: 100, learning_rate: 0.0035, schedule: cosine, momentum: 0.9,
    weight_decay: 0.05, label_smoothing: 0.1, max_gradient_norm: 1.0, self_critical_epochs: 0, self_critical_rate: 0.0002,
    self_critical_samples: 4, precision: auto, checkpoint_steps: 500}
  decoding:
    beams: 5
    min_words: 3
    max_words: 24
    length_penalty: 1.0
    no_repeat: 2
    blocked: []
    translate: null
    translator: google-t5/t5-small
  reranking: {sentences: 0, neighbours: 50, guidance: 0.7, weight: 3.0, hub_weight: 0.5}
matched:
  pairing: {concepts: 12, frequency_weight: 0.3}
  decoding: {beams: 24}
  reranking: {sentences: 50000}
object-centric:
  pairing: {frequency_weight: 0.5}
  captioner: {encoder_layers: 1}
sre-fine:
  pairing: {max_terms: 1000}
  captioner: {grain: fine, feed_forward: 256, dropout: 0.2}
sre-coarse:
  pairing: {max_terms: 1000}
  captioner: {grain: coarse, feed_forward: 256, dropout: 0.2}
supervised:
  pairing: {concepts: 12, frequency_weight: 0.3}
pseudo-pairs:
  pairing: {frequency_weight: 0.5}
  captioner: {encoder_layers: 1}
graph-align:
  pairing: {max_terms: 1000}
  captioner: {feed_forward: 256, dropout: 0.2}
paired-lstm:
  pairing: {max_terms: 1000, concepts: 20}
  captioner: {feed_forward: 256, dropout: 0.2}
