from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from stepbench.data import images, pictures
from stepbench.data.shards import Features, part_folder, whole_shard
from stepbench.errors import InputError
from stepbench.store import Store
from sweeps import extract_all, parts_to_extract, plan_experiment


def save(name, image, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, **options)


def image_plan(path="photos", image_size=256, **dataset):
    datasets = {"d": {"kind": "images", "path": path, **dataset}}
    return plan_experiment("dit", datasets=datasets, settings={"data": "d", "image_size": image_size})


def all_rows(plan):
    features = Features(extract_all(plan)[0])
    return features.take(np.arange(len(features)))


def skipped(plan):
    return whole_shard(part_folder(Store().features(next(iter(plan.features))), 0)).skipped


def test_every_kind_of_image_shows_the_same_picture():
    grey = Image.linear_gradient("L").resize((400, 300))
    turned = Image.Exif()
    turned[0x0112] = 6
    save("plain.png", grey.convert("RGB"))
    save("grey.JPEG", grey, quality=95)
    save("cmyk.jpg", grey.convert("CMYK"), quality=95)
    save("rgba.png", grey.convert("RGBA"))
    save("palette.gif", grey.convert("P"))
    save("deep.png", Image.fromarray(np.asarray(grey).astype(np.uint16) * 257))
    save("turned.jpg", grey.rotate(90, expand=True), exif=turned, quality=95)
    expected = pictures.read_square(Path("plain.png"), 64).astype(int)
    assert expected[0].mean() < 10 < 245 < expected[-1].mean()
    for path in Path().iterdir():
        assert abs(pictures.read_square(path, 64) - expected).max() <= 3, path


def test_the_centre_is_cropped_and_transparency_is_white():
    image = Image.new("RGBA", (300, 100), "red")
    image.paste((0, 0, 0, 0), (80, 0, 220, 100))
    save("wide.png", image)
    assert (pictures.read_square(Path("wide.png"), 16) == 255).all()


def test_folders_are_classes_and_bad_files_are_named_and_left_out(capsys):
    for name, colour in {
        "cat/1.JPEG": "black",
        "dog/deep/2.png": "white",
        "dog/3.png": "white",
        "stray.png": "red",
    }.items():
        save(f"photos/{name}", Image.new("RGB", (40, 30), colour))
    Path("photos/cat/cut.jpg").write_bytes(Path("photos/cat/1.JPEG").read_bytes()[:-30])
    Path("photos/cat/empty.png").touch()
    Path("photos/README.txt").write_text("not an image")
    plan = image_plan(encoder="pixels", image_size=512)
    rows = all_rows(plan)
    assert rows["latents"].shape == (3, 4, 64, 64)
    assert rows["labels"].tolist() == [0, 1, 1]
    assert rows["latents"][:, :3].mean((1, 2, 3)).tolist() == [-2, 2, 2]
    assert sorted(skipped(plan)) == ["cat/cut.jpg", "cat/empty.png", "stray.png"]
    assert "3 rows, 3 inputs skipped\n  cat/cut.jpg: unreadable" in capsys.readouterr().out


def test_an_interrupted_extraction_goes_on_with_the_missing_parts(monkeypatch):
    monkeypatch.setattr(images, "PART_FILES", 2)
    for number in range(5):
        save(f"photos/{number}/a.png", Image.new("RGB", (8, 8)))
    plan = image_plan(encoder="pixels")
    assert all_rows(plan)["labels"].tolist() == [0, 1, 2, 3, 4]
    (name,) = plan.features
    (part_folder(Store().features(name), 2) / "shard.json").unlink()
    assert parts_to_extract(plan) == {name: [2]}


def test_a_vae_gives_scaled_samples_of_its_posterior():
    from diffusers import AutoencoderKL

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    vae = AutoencoderKL(block_out_channels=[4] * 4, norm_num_groups=2, **blocks).eval()
    with torch.no_grad():
        vae.quant_conv.bias[4:] = -30
    vae.save_pretrained("my vae")
    save("photos/a/1.png", Image.new("RGB", (300, 256), (255, 0, 51)))
    pixels = torch.tensor([1, -1, -0.6]).view(1, 3, 1, 1).expand(1, 3, 256, 256)
    expected = 0.18215 * vae.encode(pixels).latent_dist.mean.detach().numpy()
    np.testing.assert_allclose(all_rows(image_plan(encoder="my vae"))["latents"], expected, atol=1e-4)

    AutoencoderKL(block_out_channels=[4], norm_num_groups=2).save_pretrained("other")
    with pytest.raises(InputError, match="DiT needs 4 at 1/8"):
        all_rows(image_plan(encoder="other"))


@pytest.mark.parametrize("path", ["out", "out/imagenet256_features"])
@pytest.mark.parametrize("fork", [False, True])
def test_fast_dits_features_are_taken_in_both_layouts(path, fork):
    for folder in ("features", "labels"):
        Path(f"out/imagenet256_{folder}").mkdir(parents=True)
    for number in range(12):
        name = f"{number}_rank0_label{100 + number}.npy" if fork else f"{number}.npy"
        np.save(f"out/imagenet256_features/{name}", np.full((1, 4, 32, 32), number, np.float32))
        if not fork:
            np.save(f"out/imagenet256_labels/{name}", np.array([100 + number]))
    np.save("out/imagenet256_features/pickled.npy", np.array([{}]))
    plan = image_plan(path)
    rows = all_rows(plan)
    assert sorted(rows["labels"]) == list(range(100, 112))
    assert (rows["latents"][:, 0, 0, 0] + 100 == rows["labels"]).all()
    assert list(skipped(plan)) == ["pickled.npy"]
    with pytest.raises(InputError, match=r"image_size 512 needs \(4, 64, 64\)"):
        all_rows(image_plan(path, image_size=512))


@pytest.mark.parametrize(
    ("files", "message"),
    [(["train/cat/1.jpg", "val/cat/1.jpg"], "holds splits, not classes"), (["0.npy"], "labels are missing")],
)
def test_a_folder_that_would_give_wrong_labels_is_refused(files, message):
    for name in files:
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_bytes(b"x")
    with pytest.raises(InputError, match=message):
        plan_experiment("dit", datasets={"d": {"kind": "images", "path": "d"}}, settings={"data": "d"})
