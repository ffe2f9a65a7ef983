"""The operators of ai.onnx.ml, beside ONNX Runtime."""

import numpy as np
import pytest
from beside_onnx_runtime import check, compiled
from onnx import TensorProto, helper

import graven

RANDOM = np.random.default_rng(0)
# Whole numbers, so that many equal a threshold.
SAMPLES = RANDOM.integers(-2, 3, (200, 4)).astype(np.float32)
SPECIAL = np.where(
    RANDOM.random(SAMPLES.shape) < 0.2, RANDOM.choice([np.nan, np.inf, -np.inf], SAMPLES.shape), SAMPLES
).astype(np.float32)
MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TREES, NODES, BRANCHES = 5, 11, 5


def model_of(op, dtype=TensorProto.FLOAT, **attributes):
    outputs = ["label", "scores"] if op.endswith("Classifier") else ["y"]
    graph = helper.make_graph(
        [helper.make_node(op, ["x"], outputs, domain="ai.onnx.ml", **attributes)],
        op,
        [helper.make_tensor_value_info("x", dtype, ["n", 4])],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 1)], ir_version=10)


def forest(prefix, scores, modes=MODES, lowest_weight=-1.0):
    """Node i has the children 2i + 1 and 2i + 2, so the leaves lie on two levels."""
    random = np.random.default_rng(1)
    trees, ids = np.divmod(np.arange(TREES * NODES), NODES)
    is_leaf = ids >= BRANCHES
    columns = {
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(is_leaf, "LEAF", random.choice(modes, len(ids))),
        "nodes_featureids": random.integers(0, 4, len(ids)),
        "nodes_values": random.integers(-1, 2, len(ids)).astype(float),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        "nodes_missing_value_tracks_true": random.integers(0, 2, len(ids)),
        f"{prefix}_treeids": trees[is_leaf].repeat(scores),
        f"{prefix}_nodeids": ids[is_leaf].repeat(scores),
        f"{prefix}_ids": np.tile(np.arange(scores), is_leaf.sum()),
        f"{prefix}_weights": random.uniform(lowest_weight, 1, is_leaf.sum() * scores) / TREES,
    }
    return {name: values.tolist() for name, values in columns.items()}


@pytest.mark.parametrize("modes", [MODES, *([mode] for mode in MODES)])
def test_trees_branch_in_every_mode(modes):
    model = model_of(
        "TreeEnsembleRegressor", n_targets=2, base_values=[1.0, -2.0], **forest("target", 2, modes)
    )
    check(model, {"x": SAMPLES}, {"x": SPECIAL}, {"x": SAMPLES[:1]})


def test_trees_average_and_take_float64():
    model = model_of(
        "TreeEnsembleRegressor",
        TensorProto.DOUBLE,
        n_targets=1,
        aggregate_function="AVERAGE",
        **forest("target", 1),
    )
    check(model, {"x": SAMPLES + RANDOM.choice([-1e-12, 0, 1e-12], SAMPLES.shape)})


@pytest.mark.parametrize(
    "settings",
    [
        {"classlabels_int64s": [7, 3, 5], "post_transform": "SOFTMAX", **forest("class", 3)},
        {"classlabels_int64s": [4, 9], **forest("class", 1, lowest_weight=0)},
        {
            "classlabels_int64s": [0, 1],
            "post_transform": "LOGISTIC",
            "base_values": [0.1],
            **forest("class", 1),
        },
    ],
    ids=["classes", "a probability", "a margin"],
)
def test_trees_classify(settings):
    check(model_of("TreeEnsembleClassifier", **settings), {"x": SAMPLES})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0] * TREES * NODES}, "a tree has a cycle"),
        ({"nodes_falsenodeids": [99] * TREES * NODES}, "tree 0 has no node 99"),
        ({"nodes_featureids": [0]}, "nodes_featureids has 1 entries for 55 nodes"),
        ({"n_targets": 1}, "a leaf adds to score 1 of 1"),
    ],
)
def test_damaged_trees_are_refused(change, message):
    with pytest.raises(graven.Error, match=message):
        compiled(model_of("TreeEnsembleRegressor", **{"n_targets": 2, **forest("target", 2), **change}))


def test_labels_that_are_text_are_refused():
    with pytest.raises(graven.Error, match="labels must be integers"):
        compiled(model_of("TreeEnsembleClassifier", classlabels_strings=["a", "b"], **forest("class", 2)))


LINEAR = {"coefficients": RANDOM.normal(size=12).tolist(), "intercepts": [0.5, -1.0, 0.25]}


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("LinearRegressor", {"targets": 3, **LINEAR}),
        ("LinearClassifier", {"classlabels_ints": [4, 2, 9], "post_transform": "LOGISTIC", **LINEAR}),
        ("Scaler", {"offset": [1.0, 2.0, 3.0, 4.0], "scale": [0.5, 2.0, -1.0, 3.0]}),
        ("Imputer", {"imputed_value_floats": [5.0], "replaced_value_float": 1.0}),
        ("OneHotEncoder", {"cats_int64s": [2, -1, 0]}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ],
)
def test_linear_models_and_preprocessing(op, settings):
    check(model_of(op, **settings), {"x": SAMPLES}, {"x": np.zeros((1, 4), np.float32)})


def test_missing_values_are_imputed():
    check(
        model_of("Imputer", imputed_value_floats=[5.0, 6.0, 7.0, 8.0], replaced_value_float=np.nan),
        {"x": SPECIAL},
    )
