//! The examples, on small models that are made here. `compare.py` checks the published ones.

use nn_host::params::{BatchNorm, Conv2d, Pool2d};
use nn_host::{Activation, Backend, Tensor};
use nn_models::generate::Generator;
use nn_models::resnet::ResNet;
use nn_models::{Result, gpt2};
use nn_test_support::{command, fail, folder, succeed};
use nn_train::models::{Gpt, GptConfig};
use nn_train::{Checkpoint, Init};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Random tensors under the names that published files use.
struct Published(Backend, BTreeMap<String, Tensor>);

impl Published {
    fn draw(&mut self, name: String, shape: &[usize], low: f64) -> Result<Tensor> {
        let tensor = self.0.uniform(shape, low, low + 1.0, self.1.len() as u64)?;
        self.1.insert(name, tensor.clone());
        Ok(tensor)
    }

    fn layer(&mut self, name: &str, shape: &[usize], outputs: usize) -> Result<[Tensor; 2]> {
        Ok([
            self.draw(format!("{name}.weight"), shape, -0.5)?,
            self.draw(format!("{name}.bias"), &[outputs], -0.5)?,
        ])
    }

    fn conv_norm(
        &mut self,
        x: &Tensor,
        [conv, norm]: [&str; 2],
        outputs: usize,
        window: usize,
        stride: usize,
    ) -> Result<Tensor> {
        let w =
            self.draw(format!("{conv}.weight"), &[outputs, x.shape()[1], window, window], -0.5)?;
        let [gamma, beta] = self.layer(norm, &[outputs], outputs)?;
        let mean = self.draw(format!("{norm}.running_mean"), &[outputs], -0.5)?;
        let var = self.draw(format!("{norm}.running_var"), &[outputs], 0.1)?;
        let y = x.conv2d(&w, None, Conv2d::new().stride([stride; 2]).padding([window / 2; 2]))?;
        let (y, ..) =
            y.batch_norm(Some(&gamma), Some(&beta), Some([&mean, &var]), BatchNorm::new(false))?;
        Ok(y)
    }

    fn layer_norm(&mut self, x: &Tensor, name: &str) -> Result<Tensor> {
        let [gamma, beta] = self.layer(name, &[x.shape()[1]], x.shape()[1])?;
        let (y, ..) = x.layer_norm(Some(&gamma), Some(&beta), 1e-5)?;
        Ok(y)
    }

    /// GPT-2's linear layer, whose weight is `[inputs, outputs]`.
    fn project(&mut self, x: &Tensor, name: &str, outputs: usize) -> Result<Tensor> {
        let [w, b] = self.layer(name, &[x.shape()[1], outputs], outputs)?;
        Ok(x.matmul(&w)?.add(&b)?)
    }

    fn save(&self, path: &Path) -> Result {
        Ok(self
            .1
            .iter()
            .fold(Checkpoint::new(), |all, (name, it)| all.with(name, it))
            .save(path)?)
    }
}

fn assert_near(got: &Tensor, want: &Tensor) -> Result {
    let error = got.sub(want)?.abs()?.max(..)?.item::<f32>()?;
    assert!(got.shape() == want.shape() && error < 1e-4, "{got} against {want}");
    Ok(())
}

#[test]
fn a_folded_resnet_equals_its_layers_one_by_one() -> Result {
    let (backend, folder) = (nn_host::open("cpu")?, folder());
    let mut file = Published(backend.clone(), BTreeMap::new());
    let images = backend.normal([2, 3, 40, 36], 0.0, 1.0, 77)?;
    let pool = Pool2d::new([3, 3], [2, 2]).padding([1, 1]);
    let mut x = file.conv_norm(&images, ["conv1", "bn1"], 4, 7, 2)?.relu()?.max_pool2d(pool)?;
    for (block, width, stride) in
        [("1.0", 4, 1), ("2.0", 5, 2), ("2.1", 5, 1), ("3.0", 6, 2), ("4.0", 7, 2)]
    {
        let mut part = |x: &Tensor, names: [&str; 2], window, stride| {
            let names = names.map(|name| format!("layer{block}.{name}"));
            file.conv_norm(x, [&names[0], &names[1]], width, window, stride)
        };
        let y = part(&x, ["conv1", "bn1"], 3, stride)?.relu()?;
        if stride > 1 {
            x = part(&x, ["downsample.0", "downsample.1"], 1, stride)?;
        }
        x = part(&y, ["conv2", "bn2"], 3, 1)?.add(&x)?.relu()?;
    }
    let [w, b] = file.layer("fc", &[9, 7], 9)?;
    let path = folder.path().join("model");
    file.save(&path)?;
    assert_near(
        &ResNet::load(&backend, &path)?.logits(&images)?,
        &x.mean([2, 3])?.linear(&w, Some(&b), Activation::Identity)?,
    )
}

#[test]
fn gpt2s_published_tensors_reach_their_places() -> Result {
    let (backend, folder) = (nn_host::open("cpu")?, folder());
    let (config, weights) = (folder.path().join("config"), folder.path().join("model"));
    let sizes = r#"{"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "n_embd": 8,
        "n_head": 2, "n_layer": 1, "n_positions": 3, "vocab_size": 10}"#;
    fs::write(&config, sizes)?;
    for prefix in ["", "transformer."] {
        let (mut file, name) =
            (Published(backend.clone(), BTreeMap::new()), |name: &str| format!("{prefix}{name}"));
        let (table, tokens) =
            (file.draw(name("wte.weight"), &[10, 8], -0.5)?, backend.tensor(&[7, 0, 4])?);
        let x =
            table.gather_rows(&tokens)?.add(&file.draw(name("wpe.weight"), &[3, 8], -0.5)?)?;
        let y = file.layer_norm(&x, &name("h.0.ln_1"))?;
        let qkv = file
            .project(&y, &name("h.0.attn.c_attn"), 24)?
            .view([3, 3, 2, 4])?
            .permute([1, 2, 0, 3])?;
        let later = backend.tensor(&[[false, true, true], [false, false, true], [false; 3]])?;
        let scores = qkv.select(0, 0)?.matmul(&qkv.select(0, 1)?.transpose()?)?.div(2)?;
        let y = scores
            .masked_fill(&later, f64::NEG_INFINITY)?
            .softmax(-1)?
            .matmul(&qkv.select(0, 2)?)?;
        let x = x.add(&file.project(
            &y.swap_axes(0, 1)?.reshape([3, 8])?,
            &name("h.0.attn.c_proj"),
            8,
        )?)?;
        let y = file.layer_norm(&x, &name("h.0.ln_2"))?;
        let y = file.project(&y, &name("h.0.mlp.c_fc"), 32)?.gelu_tanh()?;
        let x = x.add(&file.project(&y, &name("h.0.mlp.c_proj"), 8)?)?;
        let want = file.layer_norm(&x, &name("ln_f"))?.matmul(&table.transpose()?)?;
        file.save(&weights)?;
        let got = gpt2::load(&backend, &config, &weights)?.forward(&tokens.unsqueeze(0)?)?;
        assert_near(got.value(), &want.unsqueeze(0)?)?;
    }
    fs::write(&config, sizes.replace("10}", "11}"))?;
    let error = gpt2::load(&backend, &config, &weights).unwrap_err().to_string();
    assert!(error.contains("\"transformer.wte.weight\" is [10, 8]"), "{error}");
    Ok(())
}

#[test]
fn tokens_are_drawn_from_the_softmax_at_the_temperature() -> Result {
    const DRAWS: u64 = 2000;
    let (backend, mut config) = (nn_host::open("cpu")?, GptConfig::default());
    (config.tokens, config.width, config.layers) = (4, 8, 0);
    let model = Gpt::new(&Init::new(&backend, 0), config)?;
    let draw = |seed| Generator::new(&model, &backend, &[1], 0.5, seed)?.step();
    let mut shares = [0.0; 4];
    for seed in 0..DRAWS {
        shares[draw(seed)?.0 as usize] += 1.0 / DRAWS as f32;
    }
    let want = draw(0)?.1.div(0.5)?.softmax(1)?.to_vec::<f32>()?;
    assert!(
        shares.iter().zip(&want).all(|(got, want)| (got - want).abs() < 0.04),
        "{shares:?} against {want:?}"
    );
    Ok(())
}

#[test]
fn train_gpt_learns_a_text_resumes_and_samples_past_its_context() -> Result {
    let folder = folder();
    let train = || {
        let mut train = command(env!("CARGO_BIN_EXE_train-gpt"));
        train.current_dir(folder.path()).args([
            "text",
            "--backend=cpu",
            "--batch=1",
            "--temperature=0",
        ]);
        train
    };
    assert!(fail(&mut train(), 1).starts_with("error: text: "));
    let text = "abcdefgh".repeat(40);
    fs::write(folder.path().join("text"), &text)?;
    succeed(train().args(["--steps=10", "--save=run", "--sample=0"]));
    assert_eq!(
        succeed(train().args(["--steps=30", "--resume=run", "--sample=152"])).trim_end(),
        &text[..160]
    );
    Ok(())
}
