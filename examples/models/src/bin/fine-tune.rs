//! Fine-tunes all-MiniLM-L6-v2 to classify texts. Each line of its input is 0 or 1, a tab and a text.

use nn_host::{Activation, DType, Result, Tensor, params::CrossEntropy};
use nn_train::layers::{Embedding, LayerNorm, Linear, MultiHeadAttention};
use nn_train::{Group, Init, Module, Optimizer, Schedule, Var, Weights, module};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
/// Parts of our paths, and what the published file calls them.
const NAMES: &str = "blocks=encoder.layer attention.=attention.self. self.output=output.dense \
    norms.0=attention.output.LayerNorm norms.1=output.LayerNorm up.=intermediate.dense. \
    down.=output.dense. tables.0=embeddings.word_embeddings norm.=embeddings.LayerNorm. \
    tables.1=embeddings.position_embeddings tables.2=embeddings.token_type_embeddings";

struct Block {
    attention: MultiHeadAttention,
    up: Linear,
    down: Linear,
    norms: [LayerNorm; 2],
}
module!(Block: attention, up, down, norms);

struct Bert {
    tables: [Embedding; 3],
    norm: LayerNorm,
    blocks: Vec<Block>,
    head: Linear,
}
module!(Bert: tables, norm, blocks, head);

impl Bert {
    fn new(init: &Init) -> Result<Self> {
        let table = |rows| Embedding::new(init, rows, 384, 0.02);
        let norm = || LayerNorm::new(init, 384).map(|norm| norm.eps(1e-12));
        let block = |_| {
            let attention = MultiHeadAttention::new(init, 384, 12)?;
            let up = Linear::new(init, 384, 1536)?.activation(Activation::Gelu);
            let down = Linear::new(init, 1536, 384)?;
            Ok(Block { attention, up, down, norms: [norm()?, norm()?] })
        };
        let tables = [table(30522)?, table(512)?, table(2)?];
        let blocks = (0..6).map(block).collect::<Result<_>>()?;
        Ok(Self { tables, norm: norm()?, blocks, head: Linear::new(init, 384, 2)? })
    }

    /// Takes `[batch, positions]`, padded with the token 0, to the logits of the texts' mean vectors.
    fn forward(&self, tokens: &Tensor) -> Result<Var> {
        let [words, positions, segments] = &self.tables;
        let x = words.forward(tokens)?.add(positions.weight.slice(0, ..tokens.shape()[1])?)?;
        let mut x = self.norm.forward(&x.add(segments.weight.select(0, 0)?)?)?;
        let mask = Var::from(tokens.ne(0)?.unsqueeze(1)?.unsqueeze(1)?);
        for Block { attention, up, down, norms } in &self.blocks {
            x = norms[0].forward(&attention.attend(&x).mask(&mask).residual(&x).run()?)?;
            x = norms[1].forward(&down.forward_residual(&up.forward(&x)?, &x)?)?;
        }
        let is_real = tokens.ne(0)?.cast(DType::F32)?.unsqueeze(2)?;
        self.head.forward(&x.mul(&is_real)?.sum(1)?.div(is_real.sum(1)?)?)
    }
}

fn main() -> nn_models::Result {
    let backend = nn_host::open("auto")?;
    let model = Bert::new(&Init::blank(&backend))?;
    let names = NAMES.split(' ').filter_map(|pair| pair.split_once('='));
    let rename = |path: &str| names.clone().fold(path.to_owned(), |it, (a, b)| it.replace(a, b));
    let report = Weights::open(nn_models::hub::weights(MODEL)?)?.load(&model, rename)?;
    assert_eq!(report.missing, ["head.weight", "head.bias"]);

    for pattern in ["tables", "norm", "blocks.0", "blocks.1"] {
        model.freeze_matching(pattern)?;
    }
    let mut optimizer = Optimizer::adamw(&model, 1e-4, 0.01)?
        .group("head", Group::new().lr_scale(30.0).weight_decay(0.0))?
        .schedule(Schedule::constant().warm_up(4))
        .clip_norm(1.0);

    let mut words =
        tokenizers::Tokenizer::from_file(nn_models::hub::file(MODEL, "tokenizer.json")?)?;
    words.with_padding(Some(Default::default()));
    let input = std::io::read_to_string(std::io::stdin())?;
    let lines = input.lines().map(|line| line.split_once('\t').ok_or("a line has no tab"));
    let lines = lines.collect::<Result<Vec<_>, _>>()?;
    for batch in (0..5).flat_map(|_epoch| lines.chunks(8)) {
        let labels = batch.iter().map(|line| line.0.parse()).collect::<Result<Vec<i32>, _>>()?;
        let texts = words.encode_batch(batch.iter().map(|line| line.1).collect(), true)?;
        let ids = Vec::from_iter(texts.iter().flat_map(|it| it.get_ids()).map(|&id| id as i32));
        let logits = model.forward(&backend.from_slice(&ids, [batch.len(), texts[0].len()])?)?;
        let loss = logits.cross_entropy(&backend.tensor(&labels)?, None, CrossEntropy::new())?;
        optimizer.minimize(&loss)?;
        println!("{}", loss.value().item::<f32>()?);
    }
    Ok(())
}
