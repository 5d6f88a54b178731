//! Ids that are made of content. Stores keep them, so the way they are worked out is fixed.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

/// 132 bits of a hash of `parts`.
pub fn digest(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.len() as u64).to_le_bytes())
            .chain_update(part)
    });
    URL_SAFE_NO_PAD.encode(hash.finalize())[..22].into()
}
