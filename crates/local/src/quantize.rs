//! Llama weights at eight bits, which halves their memory and doubles the speed. They are converted once and cached.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;

use candle_core::quantized::gguf_file::{self, Value as Meta};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::safetensors::BufferedSafetensors;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::quantized_llama::ModelWeights;
use handoff_runtime::BoxError;
use serde_json::Value;

const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
];

pub(crate) fn load(config: &Value, weights: &[PathBuf]) -> Result<ModelWeights, BoxError> {
    let mut identity = DefaultHasher::new();
    config.hash(&mut identity);
    for path in weights {
        let metadata = path.metadata()?;
        (path.canonicalize()?, metadata.len(), metadata.modified()?).hash(&mut identity);
    }
    let folder = dirs::cache_dir()
        .ok_or("there is no cache folder; set XDG_CACHE_HOME")?
        .join("handoff");
    let path = folder.join(format!("{:016x}-q8.gguf", identity.finish()));
    if !path.is_file() {
        let _ = writeln!(std::io::stderr(), "Converting the model to 8 bits, once");
        let unwritable = |error| {
            format!(
                "cannot write to {}: {error}; set XDG_CACHE_HOME to a folder with room",
                folder.display()
            )
        };
        let mut partial = std::fs::create_dir_all(&folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(&folder))
            .map_err(unwritable)?;
        convert(config, weights, &mut BufWriter::new(partial.as_file_mut()))?;
        partial.persist(&path)?;
    }
    let mut file = BufReader::new(File::open(&path)?);
    let loaded = gguf_file::Content::read(&mut file)
        .and_then(|content| ModelWeights::from_gguf(content, &mut file, &Device::Cpu));
    loaded.map_err(|error| {
        format!(
            "cannot load {}; delete it to have it made again: {error}",
            path.display()
        )
        .into()
    })
}

fn convert(
    config: &Value,
    weights: &[PathBuf],
    out: &mut (impl Write + Seek),
) -> Result<(), BoxError> {
    let size = |key: &str| {
        config[key]
            .as_u64()
            .and_then(|size| u32::try_from(size).ok())
            .filter(|&size| size > 0)
            .ok_or(format!("config.json has no `{key}`"))
    };
    let heads = size("num_attention_heads")?;
    let (key_heads, width) = (
        size("num_key_value_heads").unwrap_or(heads),
        size("hidden_size")?,
    );
    let metadata = [
        ("llama.attention.head_count", Meta::U32(heads)),
        ("llama.attention.head_count_kv", Meta::U32(key_heads)),
        ("llama.block_count", Meta::U32(size("num_hidden_layers")?)),
        ("llama.embedding_length", Meta::U32(width)),
        ("llama.rope.dimension_count", Meta::U32(width / heads)),
        (
            "llama.rope.freq_base",
            Meta::F32(config["rope_theta"].as_f64().unwrap_or(10_000.0) as f32),
        ),
        (
            "llama.attention.layer_norm_rms_epsilon",
            Meta::F32(config["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32),
        ),
    ];
    let mut tensors = Vec::new();
    for shard in weights {
        let shard = BufferedSafetensors::new(std::fs::read(shard)?)?;
        for (name, _) in shard.tensors() {
            let tensor = shard.load(&name, &Device::Cpu)?.to_dtype(DType::F32)?;
            let name = NAMES
                .iter()
                .fold(name, |name, (theirs, ours)| name.replace(theirs, ours));
            let tensor = match name.rsplit('.').nth(1) {
                Some("attn_q") => interleaved(&tensor, heads as usize)?,
                Some("attn_k") => interleaved(&tensor, key_heads as usize)?,
                _ => tensor,
            };
            tensors.push((
                name,
                QTensor::quantize(
                    &tensor,
                    if tensor.rank() == 2 {
                        GgmlDType::Q8_0
                    } else {
                        GgmlDType::F32
                    },
                )?,
            ));
        }
    }
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (*key, value)).collect();
    gguf_file::write(
        out,
        &metadata,
        &tensors
            .iter()
            .map(|(name, tensor)| (name.as_str(), tensor))
            .collect::<Vec<_>>(),
    )?;
    Ok(out.flush()?)
}

/// The hub's weights rotate the two halves of each head together, and this format neighbouring pairs.
fn interleaved(weight: &Tensor, heads: usize) -> candle_core::Result<Tensor> {
    let (rows, columns) = weight.dims2()?;
    weight
        .reshape((heads, 2, rows / heads / 2, columns))?
        .transpose(1, 2)?
        .reshape((rows, columns))
}
