"""Each example gives the right answer at a small size. The one for Dask is in test_clusters.py, with the cluster."""

import numpy as np
from matplotlib.image import imread

from examples import gpt2, layer_norm, waves


def test_layer_norm_runs_as_one_kernel_each_way(capsys):
    layer_norm.main(rows=12, width=40)
    assert capsys.readouterr().out.count("replay mode, 1 kernel") == 2


def test_layer_norm_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    dy, *inputs = (rng.standard_normal(shape) for shape in [(12, 40), (12, 40), 40, 40])
    _, mean, rstd = layer_norm.layer_norm(*inputs)
    for position, gradient in enumerate(layer_norm.layer_norm_backward(dy, *inputs[:2], mean, rstd)):
        nudge = 1e-5 * rng.standard_normal(gradient.shape)
        above, below = (
            layer_norm.layer_norm.__wrapped__(*(a + sign * nudge if k == position else a for k, a in enumerate(inputs)))
            for sign in (1, -1)
        )
        np.testing.assert_allclose(np.vdot(gradient, nudge), np.vdot(dy, above[0] - below[0]) / 2, rtol=1e-6)


def test_waves_pass_the_slits_in_a_native_loop_and_are_plotted(tmp_path):
    waves.main(["--size", "60", "--output", str(tmp_path / "waves.png")])
    assert imread(tmp_path / "waves.png").std() > 0.1
    args = waves.double_slit(60), 2.5, 117
    height = waves.simulate(*args)
    assert "repeat" in waves.simulate.explain().format_graph()
    np.testing.assert_allclose(height, waves.simulate.__wrapped__(*args), atol=1e-6)
    assert abs(height[:, 15:]).max() > 0.01 and not height[~args[0]].any()


def tiny_model(layers=2, width=32, vocabulary=50, positions=64):
    shapes = {"wte.weight": (vocabulary, width), "wpe.weight": (positions, width)}
    parts = {"ln_f": (width,)}
    for layer in range(layers):
        parts |= {f"h.{layer}.ln_{k}": (width,) for k in (1, 2)}
        for name, rows, columns in [
            ("attn.c_attn", 1, 3),
            ("attn.c_proj", 1, 1),
            ("mlp.c_fc", 1, 4),
            ("mlp.c_proj", 4, 1),
        ]:
            parts[f"h.{layer}.{name}"] = (rows * width, columns * width)
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights["wpe.weight"] *= 10  # Otherwise it repeats one token.
    return gpt2.Model({name: w * (0.2 if name.startswith("h.") else 1) for name, w in weights.items()}, layers, 2)


def test_gpt2_writes_the_same_fused_and_eager_and_growing_lengths_do_not_recompile():
    model, prompt = tiny_model(), list(range(10, 22))
    tokens = gpt2.compare(model, prompt, 5)
    before = gpt2.next_logits.stats()
    longer = gpt2.compare(model, prompt, 52)
    after = gpt2.next_logits.stats()
    assert longer[:5] == tokens and len(set(longer)) > 5
    assert (after.traces, after.compilations) == (before.traces, before.compilations)
    assert after.kernel_calls > before.kernel_calls

    # One pass over the whole text, with nothing cached, scores as the last step with the cache does.
    text, cache = np.array(prompt + longer[:20]), model.empty_cache()
    whole = gpt2.next_logits.__wrapped__(model, cache, text, 0)
    cache[..., len(text) - 1 :, :] = np.nan
    np.testing.assert_allclose(gpt2.next_logits(model, cache, text[-1:], len(text) - 1), whole, atol=1e-4)
    assert whole.argmax() == longer[20]
