//! Taking connections, and ending in good order.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use futures::future::BoxFuture;
use handoff_runtime::SetupError;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const HEADER_TIME: Duration = Duration::from_secs(10);
/// A connection is closed once its reader has taken nothing for this long.
const UNREAD_TIME: Duration = Duration::from_secs(30);
/// The most that one connection buffers, which also bounds its headers.
const BUFFER_BYTES: usize = 64 * 1024;

/// What is served on an address.
#[doc(hidden)]
pub struct Site {
    pub routes: Router,
    /// Once it is cancelled, each connection ends with the request that it is at.
    pub draining: CancellationToken,
    /// Cancels `draining`, and ends the work under way.
    pub wind_down: Box<dyn FnOnce() -> BoxFuture<'static, ()> + Send + Sync>,
}

/// A server or a console that has its address, and takes connections once it is run.
pub struct Listening {
    listener: TcpListener,
    address: SocketAddr,
    site: Site,
}

impl Listening {
    #[doc(hidden)]
    pub fn bind(address: SocketAddr, site: Site) -> Result<Self, SetupError> {
        let bind = || {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            let listener = socket.listen(4096)?;
            std::io::Result::Ok(Self {
                address: listener.local_addr()?,
                listener,
                site,
            })
        };
        bind().map_err(|error| {
            SetupError::new(
                format!("cannot listen on {address}: {error}"),
                "choose another address or port",
            )
        })
    }

    /// Where it listens, with the port that was chosen for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` comes. Then it takes no more, drains, and leaves unfinished runs to be resumed.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let site = self.site;
        let connections = TaskTracker::new();
        let accepting = async {
            loop {
                let Ok((stream, _)) = self.listener.accept().await else {
                    // Most likely no file can be opened until some connection closes.
                    sleep(Duration::from_millis(50)).await;
                    continue;
                };
                connections.spawn(serve(stream, site.routes.clone(), site.draining.clone()));
            }
        };
        tokio::select! {
            () = accepting => {}
            () = shutdown => {}
        }
        drop(self.listener);
        (site.wind_down)().await;
        connections.close();
        let _ = timeout(Duration::from_secs(2), connections.wait()).await;
    }
}

/// Serves one connection. When the server drains, it finishes the request that it is at.
async fn serve(stream: TcpStream, routes: Router, draining: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(UNREAD_TIME));

    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(
            TokioIo::new(Box::pin(stream)),
            TowerToHyperService::new(routes),
        );
    let mut connection = std::pin::pin!(connection);
    if draining
        .run_until_cancelled(&mut connection)
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

impl fmt::Debug for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listening({})", self.address)
    }
}
