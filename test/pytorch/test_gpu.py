import pytest
import torch
from against_eager import Function, compiled, randn, run

import graven
import graven.pytorch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


def test_tensors_stay_on_the_gpu_and_in_the_order_of_their_stream(tmp_path):
    graven.compile(Function(lambda x: x * 2 + 1), tmp_path / "model.gvn", example_inputs=randn(512, 512))
    model, x = graven.load(tmp_path / "model.gvn", device="cuda"), randn(512, 512).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # A run on any other stream would overtake this one.
        y = model.run({"inputs_0": (x + 1).t()})["output"]
        torch.testing.assert_close(y, (x.t() + 1) * 2 + 1)
    with pytest.raises(graven.Error, match="not in the memory"):
        graven.load(tmp_path / "model.gvn").run({"inputs_0": x})


def test_a_session_reads_and_writes_bound_buffers_on_the_gpu():
    pytest.importorskip("onnx")
    from harness import onnx_model

    model = onnx_model("g (float[n, 8] x) => (float[n, 8] y) { y = Add(x, x) }")
    session = graven.InferenceSession(model, providers=["CUDAExecutionProvider"])
    x, y = randn(64, 8).cuda(), torch.zeros(64, 8, device="cuda")
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, "float32", x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, "float32", y.shape, y.data_ptr())
    for _ in range(3):
        torch.cuda._sleep(10**8)  # The run must wait for the new x, and the other stream for the run.
        x += 1
        session.run_with_iobinding(binding)
        with torch.cuda.stream(torch.cuda.Stream()):
            result = y.cpu()
        torch.testing.assert_close(result, 2 * x.cpu())


@pytest.mark.parametrize("layer", [torch.nn.Linear(8, 8), torch.nn.TransformerEncoderLayer(8, 2, 16)])
def test_a_module_on_the_gpu_is_refused_at_a_size_of_zero_that_takes_another_path(layer):
    module = Function(lambda x: layer(x)[0].mean(0) if x.shape[1] > 0 else x.new_zeros(8))
    module.layer = layer.cuda().eval()
    x = randn(5, 3, 8)
    model = compiled(module, example_inputs=x.cuda(), dynamic_shapes=(({1: "rows"},),))
    with torch.no_grad():
        torch.testing.assert_close(run(model, x)[0], module(x.cuda()).cpu(), rtol=1e-3, atol=1e-3)
    with pytest.raises(graven.Error, match="another path"):
        run(model, randn(5, 0, 8))


def test_trials_change_no_weight_on_the_gpu():
    class Rescaling(torch.nn.Linear):
        def forward(self, x):
            if x.shape[0] == 1:
                self.weight.data.mul_(0.5)
            return super().forward(x)

    module = Rescaling(3, 3).cuda()
    before = module.weight.detach().clone()
    model = compiled(module, example_inputs=randn(2, 3).cuda(), dynamic_shapes=({0: "batch"},))
    assert torch.equal(module.weight, before)
    with pytest.raises(graven.Error, match="another path"):
        run(model, randn(1, 3))


@torch.no_grad()
def test_torch_compile():
    layer, x = torch.nn.Linear(8, 4).cuda(), randn(3, 8).cuda()
    fast = torch.compile(layer, backend="graven")
    for _ in range(2):
        torch.testing.assert_close(fast(x), layer(x))
        layer.weight.data.mul_(2)
