import numpy as np
import pytest
from PIL import Image

from clap_pyro import ClapWarning
from clap_pyro.cli.arguments import listed_or_range


@pytest.mark.parametrize("name", ["palette-gp", "sprite-anp", "image-np", "gqn"])
def test_drawing_at_a_hidden_frames_input_predicts_that_frame(released, balls, name):
    model = released(name)
    drawn = model.predict(balls, [2, 7], at=balls.inputs[[2, 7]])
    np.testing.assert_allclose(drawn, model.predict(balls, [2, 7])[:, [2, 7]].astype(int), atol=1)


def test_many_inputs_give_what_a_few_do_and_a_forecast_warns(released, balls):
    model, at = released(), np.linspace(0, 2.2, 301)
    few = model.predict(balls, at=at[::100]).astype(int)
    np.testing.assert_allclose(model.predict(balls, at=at)[:, ::100], few, atol=1)
    with pytest.warns(ClapWarning, match="outside the trained range"):
        assert model.predict(balls, at=[3], samples=2).shape == (2, 3, 1, 16, 16, 3)


@pytest.mark.parametrize(
    ("text", "count"),
    [("0:1:0.1", 10), ("1:1.3:0.1", 3), ("2:0:-0.5", 4), ("1.7e9:1700000000.7:0.1", 7)],
)
def test_a_range_stops_short_of_its_end(text, count):
    start, _, step = map(float, text.split(":"))
    assert listed_or_range(text) == pytest.approx(start + step * np.arange(count), rel=1e-15)


def test_the_command_writes_each_kind_of_file(command, released):
    command("predict m a.npz --at 0:1:0.5 --at 1.25,2 --out p.npz")
    with np.load("p.npz") as file:
        assert file["inputs"].ravel().tolist() == [0, 0.5, 1.25, 2]
        expected = released().predict("a.npz", at=file["inputs"])
        np.testing.assert_array_equal(file["images"], expected)
    assert "outside" in command("predict m a.npz --at -0.5,1,2 --out p.gif")
    command("predict m a.npz --at 0:2:0.25 --samples 2 --out p.png")
    with Image.open("p.gif") as animation, Image.open("p.png") as sheet:
        assert animation.n_frames == 3 and 8 * 64 < sheet.width < 10 * 70


@pytest.mark.parametrize("text", ["nan", "1:2", "0:1:0", "1:0:1", "0:1e300:1e-300", "0:1e9:1", "a"])
def test_wrong_inputs_are_refused(command, text):
    assert "--at" in command(f"predict m a.npz --at {text} --out p.npz", status=2)
