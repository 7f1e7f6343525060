# The quality tables. A row's keys are settings, but for `set`, `seeds`, `system`, `pairs`, `strangers`,
# `at_test`, which has settings that take effect only after training, and `against`, the row that it is to lead.
# METEOR and WMD are slow, and are measured on the first seed only. `paper` has the published CIDEr of each row.
shared:
  plain: &plain {method: object-centric, pairing.attributes: false, pairing.relationships: false}
  paper-columns: &paper-columns [Bleu_1, Bleu_4, METEOR, ROUGE_L, Graph, WMD, Coverage]
  terms: &terms {matching.by: terms}
  short: &short {<<: *terms, captioner.width: 96, captioner.feed_forward: 192, training.epochs: 3, training.learning_rate: 0.005}
  unvoted: &unvoted {method: sre-fine, pairing.voters: 0}
  lstm: &lstm {captioner.width: 96, captioner.feed_forward: 128, training.epochs: 2, training.learning_rate: 0.01}
  sre-columns: &sre-columns [Bleu_1, Bleu_4, METEOR, ROUGE_L, Graph]
  ways: &ways
    constant caption: {system: constant}
    no training: {method: retrieval, matching.images: 0}
    retrieval with images: {method: retrieval}
    sentences alone: {matching.images: 0, seeds: 1}
    default: {}
  paired: &paired
    supervised: {pairs: all, seeds: 1}
  trial: &trial {corpus.max_vocabulary: 1500, captioner.width: 96, captioner.feed_forward: 128, training.label_smoothing: 0}
  # The rates of sre-rates, and half of them where training is longer than it was there.
  explorers:
    5,000: &few {corpus.max_texts: 5000, corpus.held_out: 0.1, training.epochs: 10, training.learning_rate: 0.017}
    199,000: &all {training.epochs: 16, training.learning_rate: 0.009}
  sides:
    mean: &mean {method: sre-fine, captioner.grain: none, captioner.attention: false}
    attention: &attention {method: sre-fine, captioner.grain: none}
    fine: &fine {method: sre-fine}
    coarse: &coarse {method: sre-coarse}
  concepts:
    references: &true {system: told, at_test: {pairing.concepts: 7}}
    detector: &detected {at_test: {pairing.voters: 0}}
    encoder: &encoded {at_test: {matching.by: embeddings}}
tables:
  flickr8k: &headline
    set: flickr8k
    seeds: 3
    against: default
    columns: [Right_words, Wrong_words, second half, Bleu_4, Distinct, Copied, Sure half]
    rows: {<<: [*paired, *ways]}
  aerial: {<<: *headline, set: aerial}
  birds: {<<: *headline, set: birds}
  fashion:
    <<: *headline
    set: fashion
    columns: [Right_words, Wrong_words, second half, Bleu_4, Distinct, Copied, Sure half, Strangers]
    sizes: {strangers: birds}
  coco:
    <<: *headline
    set: coco
    columns: [Right_words, Wrong_words, second half, Bleu_4, CHAIRs, CHAIRi, Words, Copied, Sure half]
    rows: *ways
  beams:
    set: coco
    seeds: 1
    against: 24 beams
    columns: []
    rows: {24 beams: {}, 12 beams: {decoding.beams: 12}, 6 beams: {decoding.beams: 6}}
  shortlist:
    set: flickr8k
    seeds: 3
    against: all tokens
    columns: []
    rows:
      all tokens: &unlisted {at_test: {reranking.shortlist: null}}
      512 tokens: {at_test: {reranking.shortlist: 512}}
      256 tokens: {}
      128 tokens: {at_test: {reranking.shortlist: 128}}
  shortlist-elsewhere:
    set: fashion
    seeds: 1
    columns: []
    rows:
      fashion, all tokens: *unlisted
      fashion: {against: "fashion, all tokens"}
      Chinese, all tokens: {<<: *unlisted, set: chinese}
      Chinese: {set: chinese, against: "Chinese, all tokens"}
  languages:
    set: french
    seeds: 1
    columns: [Right_words, Wrong_words, second half, Bleu_4, Distinct]
    rows:
      French: {}
      Chinese: {set: chinese}
      German: {set: german}
      German, constant caption: {set: german, system: constant}
  terms:
    set: flickr8k
    seeds: 3
    sizes: *terms
    columns: [Right_words, Wrong_words, second half, Bleu_4, METEOR, Distinct, Copied]
    rows:
      matched: {method: matched}
      object-centric: {method: object-centric}
      sre-fine: {<<: *unvoted, seeds: 1}
      supervised: {method: supervised, seeds: 1}
      supervised with our decoding: {method: supervised, decoding.beams: 24, reranking.sentences: 50000, seeds: 1}
  terms-parts:
    set: flickr8k
    seeds: 1
    sizes: *short
    against: matched
    columns: [second half, Distinct]
    rows:
      matched: {}
      no guidance: {reranking.guidance: 0}
      no reranking: {reranking.weight: 0}
      neither: {reranking.sentences: 0}
      5 beams: {decoding.beams: 5}
      no hub correction of sentences: {reranking.hub_weight: 0}
      no hub correction of images: {pairing.hub_sentences: 0}
      no concepts: {pairing.concepts: 0}
      8 candidates: {pairing.candidates: 8}
  terms-pairs:
    set: flickr8k
    seeds: 3
    sizes: *short
    against: no pairs
    columns: [second half, Bleu_4]
    rows:
      no pairs: {}
      100 pairs: {pairs: 100}
      1,000 pairs: {pairs: 1000}
  terms-coco:
    set: coco
    seeds: 2
    sizes: *terms
    against: object-centric
    columns: [Right_words, Wrong_words, second half, Bleu_4, CHAIRs, CHAIRi, Distinct]
    rows:
      matched: {}
      matched, no guidance: {reranking.guidance: 0, seeds: 1}
      object-centric: {method: object-centric}
  terms-fields:
    set: coco
    seeds: 1
    sizes: *terms
    columns: [Right_words, Wrong_words, second half, Bleu_4, Distinct]
    rows:
      COCO, sre-fine: *unvoted
      aerial, matched: {set: aerial}
      aerial, object-centric: {set: aerial, method: object-centric}
      aerial, sre-fine: {<<: *unvoted, set: aerial}
      birds, matched: {set: birds}
      birds, object-centric: {set: birds, method: object-centric}
      birds, sre-fine: {<<: *unvoted, set: birds}
      fashion, matched: {set: fashion}
      fashion, object-centric: {set: fashion, method: object-centric}
      fashion, sre-fine: {<<: *unvoted, set: fashion}
  coco-detr:
    set: coco-detr
    seeds: 1
    sizes: *short
    columns: [Right_words, Wrong_words, second half, Bleu_4, CHAIRs, CHAIRi, Distinct]
    rows:
      matched: {}
  terms-languages:
    set: french
    seeds: 1
    sizes: *short
    columns: [Right_words, Wrong_words, second half, Bleu_4, Distinct]
    rows:
      French, matched: {}
      French, matched, no dictionary: {set: french-without-dictionary}
      French, constant caption: {system: constant}
      Chinese, matched: {set: chinese}
      Chinese, constant caption: {set: chinese, system: constant}
  oc-2:
    set: flickr8k
    seeds: 3
    against: objects
    columns: [Right_words, Wrong_words, second half, Bleu_4, METEOR, Graph, WMD, Graph_colour, Graph_colour_right]
    rows:
      objects: *plain
      with attributes: {<<: *plain, pairing.attributes: true, seeds: 1}
      with relationships: {<<: *plain, pairing.relationships: true, seeds: 1}
      with both: {method: object-centric}
    paper:
      objects: 0.109
      with attributes: 0.124
      with relationships: 0.12
      with both: 0.138
  oc-length:
    set: flickr8k
    seeds: 3
    sizes: *short
    columns: [second half, Loss, Graph_colour_right]
    rows:
      3 epochs, objects: *plain
      3 epochs, with both: {method: object-centric, against: "3 epochs, objects"}
      12 epochs, objects: {<<: *plain, training.epochs: 12}
      12 epochs, with both: {method: object-centric, training.epochs: 12, against: "12 epochs, objects"}
  oc-3:
    set: flickr8k
    seeds: 1
    sizes: {<<: *short, captioner.encoder_layers: 1}
    columns: *paper-columns
    rows:
      supervised: &supervised {method: supervised, pairing.concepts: 0, pairing.regions: 6}
      objects replaced: {<<: *supervised, pairing.replaced: objects}
      objects and locations replaced: {<<: *supervised, pairing.replaced: objects and locations}
      object mining: *plain
    paper:
      supervised: 0.263
      objects replaced: 0.227
      objects and locations replaced: 0.239
      object mining: 0.125
  oc-1-4-5:
    set: flickr8k
    seeds: 1
    sizes: *short
    columns: *paper-columns
    rows:
      object mining: *plain
      half the objects: {<<: *plain, pairing.coverage: 0.5}
      pseudo pairs, overlap ≥ 2: {method: pseudo-pairs}
      pseudo pairs, overlap ≥ 1: {method: pseudo-pairs, pairing.overlap: 1}
      pseudo pairs, overlap ≥ 0: {method: pseudo-pairs, pairing.overlap: 0}
      web text, object mining: {<<: *plain, set: web}
      web text, half the objects: {<<: *plain, set: web, pairing.coverage: 0.5}
      web text, pseudo pairs: {method: pseudo-pairs, set: web}
    paper:
      object mining: 0.039
      half the objects: 0.036
      pseudo pairs, overlap ≥ 2: 0.021
      web text, object mining: 0.032
      web text, half the objects: 0.025
      web text, pseudo pairs: 0.025
  oc-6:
    set: french
    seeds: 1
    sizes: *short
    columns: [Bleu_1, Bleu_4, METEOR, ROUGE_L, WMD]
    rows:
      French, object mining: *plain
      French, pseudo pairs: {method: pseudo-pairs}
      French, English then translated: {<<: *plain, set: english-for-french, decoding.translate: fr}
      Chinese, object mining: {<<: *plain, set: chinese}
      Chinese, pseudo pairs: {method: pseudo-pairs, set: chinese}
    paper:
      French, object mining: 0.12
      French, pseudo pairs: 0.059
      French, English then translated: 0.099
      Chinese, object mining: 0.349
      Chinese, pseudo pairs: 0.198
  sre-rates:
    set: coco
    seeds: 1
    sizes: {<<: *trial, corpus.max_texts: 24000, training.epochs: 3, training.max_epoch: 16000}
    rates: {low: 0.005, high: 0.1, log: true}
    columns: []
    rows: {mean: *mean, attention: *attention, fine: *fine, coarse: *coarse}
  sre-true:
    set: coco
    seeds: 3
    sizes: {<<: [*trial, *true]}
    columns: [Loss, Written]
    rows:
      199,000, full: {<<: [*fine, *all]}
      199,000, attention: {<<: [*attention, *all], training.learning_rate: 0.02, against: "199,000, full"}
      199,000, mean: {<<: [*mean, *all], training.learning_rate: 0.02, seeds: 1, against: "199,000, full"}
      5,000, full: {<<: [*fine, *few]}
      5,000, attention: {<<: [*attention, *few], training.learning_rate: 0.04, against: "5,000, full"}
      5,000, mean: {<<: [*mean, *few], training.learning_rate: 0.04, against: "5,000, full"}
  sre-grain:
    set: coco
    seeds: 3
    sizes: *trial
    columns: [second half, Loss, Right, Objects]
    rows:
      detector, coarse: {<<: [*coarse, *all, *detected]}
      detector, fine: {<<: [*fine, *all, *detected], against: "detector, coarse"}
      voted, coarse: {<<: [*coarse, *all]}
      voted, fine: {<<: [*fine, *all], against: "voted, coarse"}
      encoder, coarse: {<<: [*coarse, *all, *encoded]}
      encoder, fine: {<<: [*fine, *all, *encoded], against: "encoder, coarse"}
      true, coarse: {<<: [*coarse, *all, *true]}
      true, fine: {<<: [*fine, *all, *true], against: "true, coarse"}
      5,000, coarse: {<<: [*coarse, *few]}
      5,000, fine: {<<: [*fine, *few], against: "5,000, coarse"}
  sre-1-4:
    set: flickr8k
    seeds: 1
    sizes: *lstm
    against: sre-fine
    columns: [Bleu_4, METEOR, ROUGE_L, Graph, Graph_object, Graph_attribute, Graph_relation, Graph_colour, Graph_count, Graph_size]
    rows:
      sre-coarse: {<<: *unvoted, method: sre-coarse}
      sre-fine: *unvoted
      attribute aggregator alone:
        {<<: *unvoted, captioner.object_aggregator: false, captioner.relation_aggregator: false}
      object aggregator alone:
        {<<: *unvoted, captioner.attribute_aggregator: false, captioner.relation_aggregator: false}
      relation aggregator alone:
        {<<: *unvoted, captioner.attribute_aggregator: false, captioner.object_aggregator: false}
      Graph-Align: {method: graph-align}
      Graph-Align without its CycleGAN: {method: graph-align, captioner.align: false}
      Graph-Align + attribute:
        {method: graph-align, captioner.grain: fine, captioner.object_aggregator: false, captioner.relation_aggregator: false}
      Graph-Align + object:
        {method: graph-align, captioner.grain: fine, captioner.attribute_aggregator: false, captioner.relation_aggregator: false}
      Graph-Align + relation:
        {method: graph-align, captioner.grain: fine, captioner.attribute_aggregator: false, captioner.object_aggregator: false}
      Graph-Align + SRE: {method: graph-align, captioner.grain: fine}
    paper:
      sre-coarse: 0.372
      sre-fine: 0.497
      Graph-Align: 0.687
      Graph-Align + attribute: 0.712
      Graph-Align + object: 0.701
      Graph-Align + relation: 0.698
      Graph-Align + SRE: 0.757
  sre-2:
    set: flickr8k
    seeds: 1
    sizes: {<<: *lstm, method: paired-lstm, training.epochs: 4}
    columns: *sre-columns
    rows:
      ATT-FCN: {captioner.feeding: att-fcn}
      ATT-FCN + SRE: {captioner.feeding: att-fcn, captioner.grain: fine}
      LSTM-A2: {captioner.feeding: a2}
      LSTM-A2 + SRE: {captioner.feeding: a2, captioner.grain: fine}
      LSTM-A3: {captioner.feeding: a3}
      LSTM-A3 + SRE: {captioner.feeding: a3, captioner.grain: fine}
      LSTM-A4: {captioner.feeding: a4}
      LSTM-A4 + SRE: {captioner.feeding: a4, captioner.grain: fine}
      LSTM-A5: {captioner.feeding: a5}
      LSTM-A5 + SRE: {captioner.feeding: a5, captioner.grain: fine}
    paper:
      ATT-FCN: 0.956
      ATT-FCN + SRE: 1.002
      LSTM-A2: 0.991
      LSTM-A2 + SRE: 1.035
      LSTM-A3: 0.998
      LSTM-A3 + SRE: 1.041
      LSTM-A4: 0.957
      LSTM-A4 + SRE: 1.014
      LSTM-A5: 1.002
      LSTM-A5 + SRE: 1.08
  sre-3:
    set: flickr8k
    seeds: 1
    sizes:
      <<: [*lstm, *unvoted]
      system: told
      pairing.dropped: 0
      pairing.added: 0
      pairing.prepositions: true
      pairing.concepts: 7
    against: full model
    columns: *sre-columns
    rows:
      attention alone: {captioner.grain: none}
      GT-SRE: {captioner.views: 0, captioner.attention: false}
      GT-SRE-Att: {captioner.views: 0}
      full model: {}
    paper:
      GT-SRE: 1.541
      GT-SRE-Att: 1.615
      full model: 1.744
  self-critical:
    set: flickr8k
    seeds: 1
    sizes:
      <<: [*lstm, *unvoted]
      system: unguarded
      corpus.held_out: 0.1
      training.epochs: 4
      training.max_epoch: 10000
      training.label_smoothing: 0
    against: cross-entropy
    columns: [Reward before, Reward, Unfinished]
    rows:
      cross-entropy: {}
      4 samples: {training.self_critical_epochs: 1, seeds: 2}
      1 sample against the greedy caption: {training.self_critical_epochs: 1, training.self_critical_samples: 1}
  precision-flickr8k:
    set: flickr8k
    seeds: 3
    sizes: *terms
    against: fp32
    columns: [Bleu_4]
    rows:
      fp32: {set: flickr8k-fp32}
      auto: {}
      int8: {set: flickr8k-int8}
  precision-coco:
    set: coco
    seeds: 2
    sizes: *terms
    against: fp32
    columns: [Bleu_4]
    rows:
      fp32: {set: coco-fp32}
      auto: {}
      int8: {set: coco-int8}
  size:
    set: coco
    seeds: 1
    sizes: *short
    against: 512 px
    columns: [Bleu_4, CHAIRs]
    rows:
      384 px: {set: coco-384}
      512 px: {}
      768 px: {set: coco-768}
