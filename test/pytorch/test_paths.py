"""Sizes at which a module's code takes another path than in its trace."""

import functools
import itertools
import operator
import random
import types

import numpy as np
import pytest
import torch
from against_eager import Function, compiled, randn, run
from torch import nn

import graven


def for_any_rows(function, example):
    return compiled(Function(function), example_inputs=example, dynamic_shapes=(({0: "rows"},),))


def test_a_size_of_one_is_refused_only_where_it_changes_the_result():
    class Centering(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            y = x.cumsum(1) if x.shape[1] > 1 else x
            return y - y.mean(0) if x.shape[0] > 1 else y

    module = Centering()
    model = compiled(module, example_inputs=randn(1, 3), dynamic_shapes=({0: "batch", 1: "length"},))
    assert module.calls == 0
    torch.testing.assert_close(run(model, randn(3, 1))[0], module(randn(3, 1)))
    with pytest.raises(graven.Error, match=r"another path where x\[0\] is 1 \(see test_paths.py:\d+\)"):
        run(model, randn(1, 3))


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x.mean(0) if x.shape[0] > 0 else x.new_zeros(3),
        lambda x: x.amax(0) if x.numel() else x.new_zeros(3),
        lambda x: x.sum(0) / max(x.shape[0], 1),
    ],
)
def test_a_size_of_zero_is_refused_where_it_changes_the_result(forward):
    model = for_any_rows(forward, randn(2, 3))
    torch.testing.assert_close(run(model, randn(1, 3))[0], forward(randn(1, 3)))
    with pytest.raises(graven.Error, match=r"another path where .*\[0\] is 0 \(see test_paths.py:\d+\)"):
        run(model, randn(0, 3))


def test_two_sizes_of_zero_are_refused_only_together():
    def mean(x, y):
        return torch.cat([x, y]).mean(0) if x.shape[0] + y.shape[0] > 0 else x.new_zeros(3)

    shapes = (({0: "n"}, {0: "m"}),)
    model = compiled(Function(mean), example_inputs=(randn(2, 3), randn(4, 3)), dynamic_shapes=shapes)
    torch.testing.assert_close(run(model, randn(0, 3), randn(5, 3))[0], randn(5, 3).mean(0))
    with pytest.raises(graven.Error, match=r"another path where .* is 0 and .* is 0"):
        run(model, randn(0, 3), randn(0, 3))


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 0, 1)])
def test_three_sizes_are_refused_only_together(sizes):
    def total(*parts):
        is_special = all(x.shape[0] == size for x, size in zip(parts, sizes, strict=True))
        return torch.cat(parts).sum(0) * (2 if is_special else 1)

    shapes = (({0: "a"}, {0: "b"}, {0: "c"}),)
    model = compiled(
        Function(total), example_inputs=(randn(2, 3), randn(3, 3), randn(4, 3)), dynamic_shapes=shapes
    )
    parts = [randn(size, 3) for size in sizes]
    torch.testing.assert_close(run(model, *parts[:2], randn(5, 3))[0], total(*parts[:2], randn(5, 3)))
    with pytest.raises(graven.Error, match="another path"):
        run(model, *parts)


@pytest.mark.parametrize("combine", [operator.mul, operator.add])
def test_a_question_about_two_sizes_is_refused_wherever_it_has_another_answer(combine):
    def total(x, y):
        return torch.cat([x, y]).sum(0) + (1 if combine(x.shape[0], y.shape[0]) < 4 else 0)

    shapes = (({0: "n"}, {0: "m"}),)
    model = compiled(Function(total), example_inputs=(randn(8, 3), randn(9, 3)), dynamic_shapes=shapes)
    for n, m in itertools.product(range(6), repeat=2):
        x, y = randn(n, 3), randn(m, 3)
        if combine(n, m) < 4:
            with pytest.raises(graven.Error, match="another path"):
                run(model, x, y)
        else:
            torch.testing.assert_close(run(model, x, y)[0], total(x, y))


def test_extents_of_one_name_are_empty_together():
    module = Function(lambda x, mask: x * mask if mask.numel() else x)
    shapes = (({0: "rows"}, {0: "rows"}),)
    model = compiled(module, example_inputs=(randn(2, 3), randn(2, 1)), dynamic_shapes=shapes)
    assert run(model, randn(0, 3), randn(0, 1))[0].shape == (0, 3)


def test_a_derived_size_of_zero_is_refused_too():
    module = Function(lambda x: x.mean(0) if x.shape[0] > 0 else x.new_zeros(3))
    rows = 2 * torch.export.Dim("pairs", min=0, max=100)
    model = compiled(module, example_inputs=randn(4, 3), dynamic_shapes=(({0: rows},),))
    torch.testing.assert_close(run(model, randn(2, 3))[0], randn(2, 3).mean(0))
    with pytest.raises(graven.Error, match="another path"):
        run(model, randn(0, 3))


def test_a_short_cut_for_no_rows_is_not_refused():
    model = for_any_rows(lambda x: x.exp() if x.numel() else x, randn(2, 3))
    assert run(model, randn(0, 3))[0].shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_an_example_of_zeros_hides_no_path(dtype):
    example = torch.zeros(2, 3, dtype=dtype)
    model = for_any_rows(lambda x: x.float() - x.float().mean(0) if x.shape[0] > 1 else x.float(), example)
    with pytest.raises(graven.Error, match="another path"):
        run(model, torch.ones(1, 3, dtype=dtype))


@pytest.mark.parametrize("squeeze", [torch.squeeze, lambda x: x.squeeze(), lambda x: x.squeeze(dim=(-2, 1))])
def test_squeezing_a_size_of_one_is_refused_only_where_it_changes_the_values(squeeze):
    model = for_any_rows(lambda x: squeeze(x).exp(), randn(2, 3))
    torch.testing.assert_close(run(model, randn(1, 3))[0], randn(1, 3).exp())
    model = for_any_rows(lambda x: squeeze(x).softmax(0), randn(2, 3))
    torch.testing.assert_close(run(model, randn(4, 3))[0], randn(4, 3).softmax(0))
    with pytest.raises(graven.Error, match=r"another path where .*\[0\] is 1 \(see test_paths.py:\d+\)"):
        run(model, randn(1, 3))


def refused_sizes(function, example, all_sizes):
    """Of vectors whose lengths vary. At the other sizes the results must be right."""
    shapes = (tuple({0: f"n{i}"} for i in range(len(example))),)
    model = compiled(Function(function), example_inputs=tuple(map(randn, example)), dynamic_shapes=shapes)
    refused = []
    for sizes in all_sizes:
        inputs = list(map(randn, sizes))
        try:
            result = run(model, *inputs)[0]
        except graven.Error as error:
            assert "another path" in str(error)
            refused.append(sizes)
        else:
            torch.testing.assert_close(result, function(*inputs))
    return refused


@pytest.mark.parametrize("length", [lambda y: y.shape[0], lambda y: y.numel() + 0.0])
def test_a_question_that_only_another_path_asks_is_checked_too(length):
    def total(x, y):
        return x.sum() + y.sum() * (2 if x.shape[0] == 1 and length(y) > 100 else 1)

    assert refused_sizes(total, (2, 8), itertools.product((0, 1, 3), (0, 1, 100, 101))) == [(1, 101)]


def test_a_size_that_only_another_path_fixes_is_checked_too():
    def total(x, y):
        return x.sum() + y.sum() * (2 if x.shape[0] == 1 and int(y.shape[0]) > 100 else 1)

    assert refused_sizes(total, (2, 8), [(1, 8), (2, 101), (1, 101)]) == [(1, 101)]


def test_a_path_that_depends_on_data_is_refused():
    def total(x, y):
        return x.sum() + y.sum() * (2 if x.shape[0] == 1 and y.max() > 100 else 1)

    assert refused_sizes(total, (2, 8), [(1, 8), (2, 1)]) == [(1, 8)]


def test_pairs_among_many_extents_are_refused():
    def total(*parts):
        return torch.cat(parts).sum() + (1 if parts[1].shape[0] == 1 and parts[5].shape[0] == 1 else 0)

    all_sizes = list(itertools.product((1, 2), repeat=7))
    assert refused_sizes(total, range(2, 9), all_sizes) == [
        each for each in all_sizes if each[1] == each[5] == 1
    ]


def test_paths_beyond_those_tried_are_refused():
    def total(*parts):
        return torch.cat(parts).sum() + (sum(1 for x in parts if x.shape[0] == 1) == len(parts))

    few, everywhere = (1, 1, 2, 2, 2, 2), (1,) * 6
    assert refused_sizes(total, range(2, 8), [few, everywhere]) == [everywhere]


def test_a_derived_size_of_one_is_refused():
    def total(x):
        return x.sum() + (1 if x.shape[0] // 32 == 1 else 0)

    assert refused_sizes(total, (100,), [(31,), (32,), (63,), (64,)]) == [(32,), (63,)]


@pytest.mark.parametrize(
    ("count", "refused"),
    [(lambda n: max(n, 5), []), (lambda n: max(n, 1), [(0,)]), (lambda n: min(n, 1), [(0,)])],
)
def test_the_greater_or_lesser_of_sizes_is_refused_where_pytorch_chose_wrongly(count, refused):
    def total(x):
        return x.sum() + count(x.shape[0])

    assert refused_sizes(total, (8,), [(n,) for n in range(7)]) == refused


def test_an_integer_argument_of_one_is_refused_where_it_changes_the_result():
    module = Function(lambda x, k: x if k == 1 else x * k + 1)
    model = compiled(module, example_inputs=(randn(2), 3), dynamic_shapes=((None, torch.export.Dim.DYNAMIC),))
    torch.testing.assert_close(run(model, randn(2), 5)[0], randn(2) * 5 + 1)
    with pytest.raises(graven.Error, match="another path"):
        run(model, randn(2), 1)


@pytest.mark.parametrize(
    "keep", [lambda y: y[-16:], lambda y: y[None][..., :16], lambda y: y[None, :16][: y.shape[0]]]
)
@pytest.mark.parametrize("when", [operator.eq, operator.ne])
def test_a_slice_on_one_path_only_is_refused_beyond_its_bound(keep, when):
    def total(x, y):
        return x.sum() + (keep(y) if when(x.shape[0], 1) else y).sum()

    shapes = (({0: "n"}, {0: "m"}),)
    model = compiled(Function(total), example_inputs=(randn(3), randn(5)), dynamic_shapes=shapes)
    torch.testing.assert_close(run(model, randn(1), randn(15))[0], total(randn(1), randn(15)))
    with pytest.raises(graven.Error, match=r"another path|exported for"):
        run(model, randn(1), randn(40))


def test_a_slice_on_both_paths_is_not_refused():
    def total(x, y):
        return (x.cumsum(0) if x.shape[0] > 1 else x).sum() + torch.cat([y, x])[-6:].sum()

    assert refused_sizes(total, (3, 8), [(1, 8), (1, 40), (4, 40)]) == []


def test_a_short_cut_that_holds_only_at_the_example_s_size_is_refused():
    assert refused_sizes(lambda x, y: y.mean() if x.shape[0] > 1 else y.sum() / 5, (3, 5), [(1, 9)]) == [
        (1, 9)
    ]


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x.sum() * int(x.shape[0] > 1),
        lambda x: x.sum() / len(x[:2]),
        lambda x: torch.cond(x.sum() > -99, lambda x: x * 2 if x.shape[0] > 1 else x * 3, torch.neg, (x,)),
    ],
)
def test_a_question_that_leaves_no_record_is_found_by_trial(forward):
    assert refused_sizes(forward, (4,), [(1,), (2,), (7,)]) == [(1,)]


def test_a_path_is_tried_with_indices_that_fit():
    shapes, inputs = (({0: "n"}, None),), (randn(4), torch.tensor([3, 2]))
    same, doubled = (
        compiled(
            Function(lambda x, at, k=k: x[at] * (k if x.shape[0] == 1 else 1)),
            example_inputs=inputs,
            dynamic_shapes=shapes,
        )
        for k in (1, 2)
    )
    torch.testing.assert_close(run(same, randn(1), torch.tensor([0, 0]))[0], randn(1).repeat(2))
    with pytest.raises(graven.Error, match="another path"):
        run(doubled, randn(1), torch.tensor([0, 0]))


class SkipsForOneRow(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.gate = step, nn.Parameter(torch.zeros(()))
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x, mask, lengths):
        return self.step(self, x, mask, lengths) if x.shape[0] > 1 else x + 0


@pytest.mark.parametrize(
    "step",
    [
        lambda _, x, mask, lengths: x * mask,
        lambda _, x, mask, lengths: x * (torch.arange(4) < lengths),
        lambda own, x, *_: x + own.gate * x,
        lambda own, x, *_: x + 0 * own.mean.copy_(x.mean(0)),
        lambda _, x, mask, lengths: x + 0 * lengths.add_(1),
    ],
    ids=["mask of ones", "full length", "weight of zero", "state", "changed input"],
)
def test_a_difference_that_the_example_s_results_do_not_show_is_refused(step):
    others = torch.ones(4, dtype=torch.int64), torch.tensor([4])
    shapes = ({0: "rows"}, None, None)
    model = compiled(SkipsForOneRow(step), example_inputs=(randn(3, 4), *others), dynamic_shapes=shapes)
    with pytest.raises(graven.Error, match="another path"):
        run(model, randn(1, 4), *others)


def test_trials_leave_no_trace_in_the_module_and_give_no_warning(recwarn):
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.cache, self.lengths = {}, []

        def forward(self, x):
            self.lengths.append(x.shape[1])
            y = x + self.cache.setdefault("positions", torch.arange(64.0))[: x.shape[1]]
            return y.std(1) if x.shape[0] > 1 else y[0].std()[None]

    module = Caching()
    model = compiled(module, example_inputs=randn(3, 5), dynamic_shapes=({0: "batch", 1: "length"},))
    assert (module.cache, module.lengths) == ({}, [])
    assert not [each for each in recwarn if "degrees of freedom" in str(each.message)]
    torch.testing.assert_close(run(model, randn(1, 7))[0], module(randn(1, 7)))


def test_a_cache_outside_the_module_does_not_stop_the_import():
    offsets = functools.cache(lambda: torch.arange(3.0))
    model = for_any_rows(lambda x: x + offsets(), randn(2, 3))
    torch.testing.assert_close(run(model, randn(1, 3))[0], randn(1, 3) + torch.arange(3.0))


@pytest.mark.parametrize("is_shared", [False, True])
def test_trials_change_no_weight_and_print_nothing(is_shared, capfd):
    class Rescaling(nn.Linear):
        def forward(self, x):
            if not torch.compiler.is_exporting():
                print("rescaling")
                self.weight.data.mul_(0.5)
            return super().forward(x)

    module = Rescaling(3, 3).share_memory() if is_shared else Rescaling(3, 3)
    module.unused = nn.Linear(2, 2, device="meta")
    before = module.weight.detach().clone()
    compiled(module, example_inputs=randn(2, 3), dynamic_shapes=({0: "batch"},))
    assert torch.equal(module.weight, before)
    assert capfd.readouterr().out == ""


def test_a_mask_as_long_as_the_cache_and_the_tokens_stays_so_in_trials():
    def total(x, past, mask):
        keys = torch.cat([past, x])
        if mask.shape[0] > keys.shape[0]:
            mask = mask[: keys.shape[0]]
        return (keys * mask[torch.arange(keys.shape[0])]).sum() + (x.mean() if x.shape[0] > 1 else x[0])

    steps = [(new, past, new + past) for new in (1, 2, 9) for past in (0, 1, 5)]
    assert refused_sizes(total, (3, 4, 7), steps) == []


def test_a_mask_may_be_shorter_than_two_tokens_after_two():
    def total(x, past, mask):
        keys = torch.cat([past, x])
        if mask.shape[0] < keys.shape[0]:
            mask = nn.functional.pad(mask, (0, keys.shape[0] - mask.shape[0]))
        return (keys * mask[torch.arange(keys.shape[0])]).sum()

    assert refused_sizes(total, (3, 4, 7), [(1, 0, 1), (2, 0, 2), (1, 2, 3), (5, 5, 10)]) == []


def test_a_cached_tensor_of_the_trace_fixes_no_size():
    cache = types.SimpleNamespace(positions=None)

    def total(x):
        if cache.positions is None or cache.positions.shape[0] != x.shape[0]:
            cache.positions = torch.arange(x.shape[0])
        return (x * cache.positions).sum()

    model = for_any_rows(total, randn(4))
    for n in (1, 2, 9):
        torch.testing.assert_close(run(model, randn(n))[0], (randn(n) * torch.arange(n)).sum())


@pytest.mark.parametrize("generator", [random, np.random])
@pytest.mark.parametrize("seed", range(4))
def test_random_choices_in_python_cause_no_refusal(generator, seed):
    generator.seed(seed)
    model = for_any_rows(lambda x: x * 2 if generator.random() < 0.5 else x + 0, torch.ones(3))
    assert run(model, torch.ones(1))[0].tolist() == run(model, torch.ones(2))[0].tolist()[:1]
