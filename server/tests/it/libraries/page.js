// An application of PeerJS and y-webrtc, which browser.js drives. It sets only their servers' addresses.

import { Peer } from "peerjs";
import { WebrtcProvider } from "y-webrtc";
import * as Y from "yjs";

const settings = new URLSearchParams(location.search);
const proxy = new URL(String(settings.get("proxy")));
const config = { iceServers: [{ urls: String(settings.get("stun")) }] };

/** @type {Peer} */
let peer;
/** @type {WebrtcProvider | undefined} */
let provider;
const doc = new Y.Doc();

/** @param {() => unknown} isSo */
async function until(isSo) {
  while (!isSo()) await new Promise((resolve) => setTimeout(resolve, 20));
}

const camera = () => navigator.mediaDevices.getUserMedia({ audio: true, video: { width: 160, height: 120 } });

const app = {
  async publicAddress() {
    const connection = new RTCPeerConnection(config);
    connection.createDataChannel("");
    const found = new Promise((resolve) => {
      connection.onicecandidate = ({ candidate }) => (!candidate || candidate.type === "srflx") && resolve(candidate?.address);
    });
    await connection.setLocalDescription();
    return found;
  },

  /**
   * Gives the id, or the type of the error.
   * @param {string} [id]
   */
  startPeer(id) {
    peer?.destroy();
    const options = { host: proxy.hostname, port: Number(proxy.port), secure: false, path: "/peerjs", config };
    peer = id ? new Peer(id, options) : new Peer(options);
    peer.on("connection", (connection) => connection.on("data", (data) => connection.send(`${data} back`)));
    peer.on("call", async (call) => call.answer(await camera()));
    return new Promise((resolve) => peer.once("open", resolve).once("error", ({ type }) => resolve(type)));
  },

  reconnection() {
    peer.on("disconnected", () => setTimeout(() => peer.reconnect(), 100));
    return new Promise((resolve) => peer.once("open", resolve));
  },

  /** @type {(id: string, text: string) => Promise<unknown>} */
  echo(id, text) {
    return new Promise((resolve) => {
      peer.once("error", ({ type }) => resolve(type));
      const connection = peer.connect(id);
      connection.on("open", () => connection.send(text)).on("data", resolve);
    });
  },

  /**
   * Returns once a picture has come back.
   * @param {string} id
   */
  async call(id) {
    const call = peer.call(id, await camera());
    const video = Object.assign(document.createElement("video"), { muted: true, autoplay: true });
    video.srcObject = await new Promise((resolve) => call.on("stream", resolve));
    await until(() => video.videoWidth > 0);
    call.close();
    return "a picture";
  },

  /** @param {string} room */
  async join(room) {
    provider?.destroy();
    await provider?.key;
    provider = new WebrtcProvider(room, doc, { signaling: [`ws://${proxy.host}/y-webrtc`], peerOpts: { config } });
    await until(() => provider?.signalingConns[0]?.connected);
  },

  /** @param {number} peers */
  meet: (peers) => until(() => [...(provider?.room?.webrtcConns.values() ?? [])].filter((it) => it.connected).length >= peers),

  /** @param {string} text */
  write: (text) => doc.getText().insert(0, text),

  /** @param {number} length */
  async read(length) {
    await until(() => doc.getText().length >= length);
    return doc.getText().toString();
  },
};
Object.assign(globalThis, { app });
