//! Where a fetch may go: the allowed hosts, and only public addresses.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// What IANA sets aside for special purposes, and one cloud's platform address.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2 8000::/1"
        .split_whitespace()
        .filter_map(|net| net.parse().ok())
        .collect()
});

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        // NAT64 leads to the IPv4 address in its last four bytes.
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        address => !RESERVED.iter().any(|net| net.contains(&address)),
    }
}

const PRIVATE: &str = "is a private address, which this tool may not reach";

#[derive(Debug)]
pub(crate) struct Host {
    /// Empty for any host.
    name: String,
    has_subdomains: bool,
    port: Option<u16>,
}

impl Host {
    /// `example.com`, `*.example.com` or `*`, with or without a scheme and a port.
    pub(crate) fn parse(pattern: &str) -> Option<Self> {
        let pattern = pattern.trim();
        if pattern == "*" {
            return Some(Self {
                name: String::new(),
                has_subdomains: true,
                port: None,
            });
        }
        let place = pattern
            .split_once("://")
            .map_or(pattern, |(_, place)| place);
        let plain = place.strip_prefix("*.").unwrap_or(place);
        let url = Url::parse(&format!("http://{plain}"))
            .ok()
            .filter(|url| url.path() == "/" && !plain.contains(['*', '@']))?;
        let port = plain
            .trim_end_matches('/')
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse().ok());
        Some(Self {
            name: url.host_str()?.trim_end_matches('.').into(),
            has_subdomains: plain != place,
            port,
        })
    }

    fn covers(&self, host: &str, port: Option<u16>) -> bool {
        let is_named = match host.strip_suffix(&self.name) {
            Some(lead) if self.has_subdomains => self.name.is_empty() || lead.ends_with('.'),
            lead => lead == Some(""),
        };
        is_named && self.port.is_none_or(|allowed| port == Some(allowed))
    }
}

/// Why `url` may not be fetched. A name's addresses are judged by [`PublicOnly`], when they are known.
pub(crate) fn judge(url: &Url, hosts: &[Host], allow_private: bool) -> Result<(), String> {
    if !matches!(url.scheme(), "http" | "https")
        || !url.username().is_empty()
        || url.password().is_some()
    {
        return Err("only http and https addresses with no user name can be fetched".into());
    }
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    if !hosts
        .iter()
        .any(|allowed| allowed.covers(host, url.port_or_known_default()))
    {
        return Err(format!("{} is not an allowed host", url.authority()));
    }
    if allow_private {
        Ok(())
    } else {
        refuse_private(url)
    }
}

/// Fails if the host is a private address, and no name.
pub(crate) fn refuse_private(url: &Url) -> Result<(), String> {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    match host.trim_matches(['[', ']']).parse() {
        Ok(address) if !is_public(address) => Err(format!("{host} {PRIVATE}")),
        _ => Ok(()),
    }
}

/// The client connects to exactly the addresses that were judged, so a name cannot change its answer in between.
pub(crate) struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if found.iter().any(|address| !is_public(address.ip())) {
                return Err(format!("{} {PRIVATE}", name.as_str()).into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may(pattern: &str, url: &str) -> bool {
        judge(
            &url.parse().unwrap(),
            &[Host::parse(pattern).unwrap()],
            false,
        )
        .is_ok()
    }

    #[test]
    fn private_addresses_are_refused_however_they_are_spelled() {
        assert_eq!(RESERVED.len(), 22);
        let private = "127.0.0.1 127.1 2130706433 0x7f.1 017700000001 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 100.64.0.1 \
            169.254.1.1 255.255.255.255 [::] [::1] [::ffff:10.0.0.1] [::127.0.0.1] [fe80::1] [fd00::1] [64:ff9b::a00:1] [2002:a00:1::]";
        private
            .split_whitespace()
            .for_each(|host| assert!(!may("*", &format!("http://{host}/")), "{host}"));
        for host in [
            "93.184.216.34",
            "172.32.0.1",
            "[2606:2800::1]",
            "[64:ff9b::5db8:d822]",
        ] {
            assert!(may("*", &format!("http://{host}/")), "{host}");
        }
    }

    #[test]
    fn a_host_matches_whole_labels_and_its_port_if_it_names_one() {
        for (pattern, url, is_allowed) in [
            ("Example.com", "https://EXAMPLE.com./a", true),
            ("https://example.com/", "https://example.com/a", true),
            ("example.com", "https://www.example.com/", false),
            ("example.com", "https://example.com.other.test/", false),
            ("example.com", "https://example.com@other.test/", false),
            ("example.com", "ftp://example.com/", false),
            ("*.example.com", "https://a.b.example.com/", true),
            ("*.example.com", "https://badexample.com/", false),
            ("example.com:80", "http://example.com/", true),
            ("example.com:443", "http://example.com:8080/", false),
        ] {
            assert_eq!(may(pattern, url), is_allowed, "{pattern} and {url}");
        }
        ["", "example.com/docs", "ex*.com"]
            .iter()
            .for_each(|pattern| assert!(Host::parse(pattern).is_none(), "{pattern}"));
    }
}
