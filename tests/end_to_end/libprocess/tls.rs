//! TLS on the connections of both directions.

use std::sync::Arc;

use futures::{StreamExt, stream};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use transfer::web::tls_provider;

use super::driver::Driver;
use super::scheduler;
use crate::rig::{Daemon, mesolith};
use crate::tls::{bearing, certify};

#[tokio::test]
async fn a_master_that_allows_a_downgrade_answers_each_driver_as_that_speaks() {
    let (files, mut command) = (certify(tempfile::tempdir().unwrap()), mesolith());
    bearing(command.args(["master", "--port=0", "--registry=in_memory"]), files.path(), "good");
    let master = Daemon::start(command.env("LIBPROCESS_SSL_SUPPORT_DOWNGRADE", "true"), "");

    let certificate = |name| CertificateDer::from_pem_file(files.path().join(name)).unwrap();
    let (key, mut roots) =
        (PrivateKeyDer::from_pem_file(files.path().join("good.key")).unwrap(), RootCertStore::empty());
    roots.add(certificate("ca.crt")).unwrap();
    let server = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions().unwrap();
    let server = server.with_no_client_auth().with_single_cert(vec![certificate("good.crt")], key.clone_key()).unwrap();
    let client = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions().unwrap();
    let client =
        client.with_root_certificates(roots).with_client_auth_cert(vec![certificate("good.crt")], key).unwrap();

    let (listener, acceptor) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TlsAcceptor::from(Arc::new(server)));
    let pid = format!("scheduler-1@{}", listener.local_addr().unwrap());
    let incoming = stream::once(async move { acceptor.accept(listener.accept().await.unwrap().0).await.unwrap() });
    let (mut secure, connection) =
        (Driver::new(pid, incoming.boxed()), TcpStream::connect(&master.address).await.unwrap());
    let connection = TlsConnector::from(Arc::new(client)).connect("127.0.0.1".try_into().unwrap(), connection).await;
    secure.link(&format!("master@{}", master.address), connection.unwrap());
    let mut info = json!({"user": "", "name": ""});
    secure.register(&mut info).await;

    assert_ne!(scheduler(&master).await.1["id"], info["id"]);
}
