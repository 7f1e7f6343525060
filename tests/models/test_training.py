import pytest
import torch
from torch import distributed, multiprocessing
from torch.nn import functional

from planted import Planted
from uncap.models.captioners.dropout import Dropout
from uncap.models.core.errors import InputError
from uncap.models.core.ragged import Ragged
from uncap.models.training.losses import cross_entropy, sampled_cross_entropy
from uncap.models.training.optimiser import Optimiser, orthogonalised
from uncap.models.training.sampled_softmax import TokenSample, TokenSampler
from uncap.models.training.teams import dealt
from uncap.models.vision_models import VISION_MODELS
from world import MATCHED, World

STEADY = {"captioner.feature_noise": 0}
# Unequal shares, and a batch that leaves one worker without a sentence.
BATCHES = (torch.arange(3, 400, 11), torch.tensor([5]))


def gradients(training):
    found = []
    for sentences in BATCHES:
        training.backward(sentences)
        found.append({name: weight.grad.clone() for name, weight in training.learner.named_parameters()})
    return found


def with_adam(world):
    return [gradients(world.training(method, STEADY | {"training.optimiser": "adam"})) for method in MATCHED]


def with_muon(world):
    """Stopped at the checkpoint of step 17 and restored, and unbroken."""
    settings = STEADY | {"training.optimiser": "muon", "training.epochs": 2, "training.checkpoint_steps": 17}
    first, second, unbroken = (world.training("matched", settings) for _ in range(3))
    list(first.steps(17))
    second.restore(first.checkpoint())
    for training in (second, unbroken):
        list(training.steps())
    return [one.learner.state_dict() for one in (second, unbroken)], [row["held_out_loss"] for row in unbroken.history]


def worker(rank, count, folder, work):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=count)
    VISION_MODELS["planted"] = Planted  # This process has not read conftest.py.
    torch.save(work(World(folder / str(rank))), folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture
def on_workers(tmp_path, monkeypatch, request):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.syspath_prepend(request.config.rootpath)

    def run(count, work):
        multiprocessing.spawn(worker, (count, tmp_path, work), nprocs=count)
        return [torch.load(tmp_path / f"{rank}.pt") for rank in range(count)]

    return run


def test_two_workers_compute_the_gradient_of_one(world, on_workers):
    alone = with_adam(world)
    assert all(batches[0]["project.weight"].abs().max() > 1e-4 for batches in alone)
    torch.testing.assert_close(on_workers(2, with_adam), [alone] * 2, atol=1e-6, rtol=1e-4)


def test_two_teams_of_unequal_size_end_with_one_model_that_is_as_good_as_a_lone_workers(world, on_workers):
    ((weights, *_), losses), *_ = each = on_workers(3, with_muon)
    torch.testing.assert_close([both for both, _ in each], [[weights] * 2] * 3, atol=0, rtol=0)
    (_, alone), lone_losses = with_muon(world)
    assert losses[-1] < 1.05 * lone_losses[-1] < lone_losses[0] and len(losses) == len(lone_losses)
    assert not torch.allclose(weights["project.weight"], alone["project.weight"], atol=1e-3)


def test_each_team_is_dealt_half_of_the_batches_and_about_half_of_the_work():
    assert dealt([9, 1, 8, 2, 7, 3]) == ([0, 3, 5], [1, 2, 4])


@pytest.mark.parametrize("method", [*MATCHED, "sre-fine"])
@pytest.mark.parametrize("stop", [7, 22])
def test_a_restored_run_ends_with_the_weights_of_an_unbroken_one(method, stop, world):
    """Step 7 is in the first epoch, and step 22 in the self-critical one."""
    settings = {
        "captioner.dropout": 0.2,
        "training.epochs": 1,
        "training.self_critical_epochs": 1,
        "training.min_epoch": 1,
    }
    unbroken, first, second = (world.training(method, settings) for _ in range(3))
    list(unbroken.steps())
    list(first.steps(stop))
    second.restore(first.checkpoint())
    list(second.steps())
    torch.testing.assert_close(second.learner.state_dict(), unbroken.learner.state_dict(), atol=0, rtol=0)
    assert second.history == unbroken.history


def test_another_seed_gives_other_weights(world):
    first, second = (world.training("matched", {"seed": seed}).learner.project.weight for seed in (0, 1))
    assert not torch.equal(first, second)


def test_the_papers_schedule_decays_by_a_fifth_every_three_epochs(world):
    training = world.training("object-centric", {"training.schedule": "steps", "training.epochs": 9})
    rates = []
    for epoch in (0, 2, 3, 6):
        training.step = epoch * training.steps_per_epoch
        rates.append(training.learning_rate())
    assert rates == pytest.approx([0.01, 0.01, 0.008, 0.0064])


def test_divergence_is_reported_with_its_cure(world):
    with pytest.raises(InputError, match="learning_rate"):
        list(world.training("matched", {"training.learning_rate": 1e30}).steps())


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_loss_and_its_gradient_are_torchs(smoothing):
    torch.manual_seed(0)
    logits, targets = torch.randn(9, 7, requires_grad=True), torch.randint(7, (9,))
    ours = cross_entropy(logits, targets, smoothing)
    theirs = functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (ours, theirs)))


def test_a_sample_of_every_token_gives_torchs_loss_and_gradient_whatever_the_spare_rows_hold():
    torch.manual_seed(0)
    logits, targets = torch.randn(12, 7, requires_grad=True), torch.randint(7, (9,))
    ours = sampled_cross_entropy(logits, targets, TokenSample(torch.arange(7), torch.ones(7)), 0.1)
    theirs = functional.cross_entropy(logits[:9], targets, reduction="sum", label_smoothing=0.1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (ours, theirs)))


def test_samples_of_the_vocabulary_give_the_whole_loss_and_gradient_on_average():
    torch.manual_seed(0)
    sentences = Ragged.of(torch.multinomial(1 / torch.arange(1.0, 601), 3000, True).view(-1, 10).tolist())
    sampler, targets = TokenSampler(sentences, 600, 100), sentences.values[:20]
    logits = (sampler.first_biases(0.1) + 0.5 * torch.randn(20, 600)).requires_grad_()
    samples = [sampler.draw(targets, torch.default_generator) for _ in range(400)]
    assert {len(sample.tokens) for sample in samples} == {128}
    losses = [sampled_cross_entropy(logits[:, one.tokens] + one.weights.log(), targets, one, 0.1) for one in samples]
    ours, theirs = sum(losses) / 400, functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=0.1)
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0.003)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, theirs)), atol=0.003, rtol=0)


def test_adams_steps_and_stored_state_are_torchs():
    torch.manual_seed(0)
    ours = [torch.randn(3), torch.randn(4, 3)]
    theirs = [weight.clone() for weight in ours]
    groups = [{"params": theirs[1:], "weight_decay": 0.3}, {"params": theirs[:1], "weight_decay": 0}]
    optimiser, reference = Optimiser(ours, (), 0.8, 0.3, torch.float32), torch.optim.AdamW(groups, 0.1, (0.8, 0.999))
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn_like(one)
        optimiser.step(0.1)
        reference.step()
    torch.testing.assert_close(ours, theirs)
    stored = reference.state_dict()["state"]
    torch.testing.assert_close(optimiser.state, {f"{n}.{name}": stored[n][name] for n in stored for name in stored[n]})


@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_muon_keeps_a_gradients_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    sizes = left.T @ orthogonalised(left * torch.logspace(-5, -6.5, 12) @ right) @ right.T
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-3, rtol=0)
    assert sizes.diag().min() > 0.6 and sizes.diag().max() < 1.25
    assert not orthogonalised(torch.zeros(shape)).any()


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.25)(torch.ones(301, 333))
    assert ((dropped == 0).float().mean(), dropped.mean()) == pytest.approx((0.25, 1), abs=0.01)
    assert Dropout(0.25).eval()(dropped) is dropped


@pytest.mark.parametrize("seed", range(3))
def test_self_critical_training_raises_the_held_out_reward(seed, world):
    settings = {"training.epochs": 1, "training.self_critical_epochs": 2, "training.self_critical_rate": 0.002}
    training = world.training("sre-fine", settings | {"seed": seed, "corpus.held_out": 0.3, "pairing.added": 0})
    list(training.steps())
    assert training.history[-1]["held_out_reward"] > training.history[0]["held_out_reward"] + 0.1
