// Signing in and out. A page belongs to one user, and reloads if another signs in.

import { authentication, buildUrl, checkResponse, sendRequest } from "./api.js";
import { $, waitForEvent } from "./dom.js";
import { ActionError } from "./notifications.js";

const SESSION_POLL_MS = 2000;
const [dialog, input, errorLabel] = [$("#login"), $("#login input"), $("#login .error")];

export class Session {
  /** Called with true when the user must sign in again, and with false once they have. */
  onlock = () => {};

  info = null; // the user's name and role, and the server's capabilities
  isEnding = false;
  #pendingPrompt = null; // shared by all requests that received a 401

  constructor() {
    authentication.renew = () => (this.#pendingPrompt ??= this.#promptForToken().finally(() => (this.#pendingPrompt = null)));
  }

  /** Exchange `token` for a session cookie or, without a token, check the current cookie. Throw on failure. */
  async signIn(token) {
    if (token && !/^[!-~]+$/.test(token)) throw new ActionError("the key or token is not valid", 401); // nor a header value
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const info = await (await checkResponse(fetch(buildUrl("session"), { method: "POST", headers }))).json();
    if (this.info && (this.info.name !== info.name || this.info.role !== info.role)) await this.#reloadPage();
    this.info = info;
    authentication.user = encodeURIComponent(info.name);
    input.value = errorLabel.textContent = "";
    dialog.close("accepted");
    if (document.body.classList.contains("locked")) this.#setLocked(false);
  }

  /** Sign in with a URL's `token`. If that fails, show the cause. */
  async signInWithLink(token) {
    await this.signIn(token).catch((error) => {
      showError(error);
      throw error;
    });
  }

  async signOut() {
    await sendRequest("session", { method: "DELETE" });
    history.replaceState(null, "", location.pathname);
    await this.#reloadPage();
  }

  /** The result never settles, so that no waiting request is repeated in another user's name. */
  #reloadPage() {
    this.isEnding = true;
    location.reload();
    return new Promise(() => {});
  }

  async #promptForToken() {
    try {
      return await this.signIn();
    } catch (error) {
      if (this.info || error.status !== 401) showError(error);
    }
    $("#login form").onsubmit = async (event) => {
      event.preventDefault();
      errorLabel.textContent = "";
      await this.signIn(input.value.trim().replace(/^.*#token=/, "")).catch(showError);
    };
    // A restarted `vidmod review` signs in through a new tab, whose cookie also authenticates this one.
    const timer = setInterval(() => this.signIn().catch(() => {}), SESSION_POLL_MS);
    this.#setLocked(true);
    for (dialog.returnValue = ""; !dialog.returnValue; await waitForEvent(dialog, "close")) dialog.showModal();
    clearInterval(timer);
  }

  #setLocked(isLocked) {
    for (const other of document.querySelectorAll("dialog:not(#login)")) other.close();
    document.body.classList.toggle("locked", isLocked);
    this.onlock(isLocked);
  }
}

function showError({ message, status }) {
  errorLabel.textContent = status ? `Cannot sign in: ${message}.` : "vidmod does not respond. Check that it is running.";
  if (status) input.value = "";
}
