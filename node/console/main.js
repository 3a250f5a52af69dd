// The console's frame: signing in, the bar and the tree, and the page that the address names.

/** @import {Page} from "./types.js" */
import { isProblem, reasonOf } from "./api.js";
import { act, toasts } from "./dialogs.js";
import { h, update } from "./dom.js";
import { live, refresh, watch } from "./live.js";
import { ignoreRepeats, once } from "./once.js";
import { findMessage } from "./pages/find.js";
import { fleetPage } from "./pages/fleet.js";
import { machinePage } from "./pages/machine.js";
import { outgoingPage } from "./pages/outgoing.js";
import { overviewPage } from "./pages/overview.js";
import { peersPage } from "./pages/peers.js";
import { queuePage } from "./pages/queue.js";
import { sendPage } from "./pages/send.js";
import { brand, signIn, signOut, TICKET } from "./pages/sign-in.js";
import { button, notice } from "./parts.js";
import { maySomewhere, signInAs } from "./rights.js";
import { tree } from "./tree.js";

const THEME = "waypost-theme";

/** @returns {Page} */
function namedPage() {
  const [path, query] = location.hash.split("?");
  const named = new URLSearchParams(query);
  const [host, queue] = ["host", "queue"].map((name) => named.get(name) || undefined);
  if (path === "#/outgoing" && host) return outgoingPage(host, queue);
  if (path === "#/queue" && queue) return queuePage(queue);
  if (path === "#/fleet") return fleetPage(named.get("search") ?? "");
  if (path === "#/machine" && host) return machinePage(host.trim().toLowerCase());
  if (path === "#/send") return sendPage(named.get("to") ?? "");
  return path === "#/peers" ? peersPage() : overviewPage();
}

/** @param {?string} theme Without one, the system's. */
function useTheme(theme) {
  if (!theme) return;
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME, theme);
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  useTheme((localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark");
}

/** Warns when the last poll failed. */
function staleness() {
  const consequence = live.isKnown
    ? "What is shown may be out of date."
    : "Its state is not known yet; the page keeps asking.";
  return Boolean(live.failure) && notice("bad", `${reasonOf(live.failure)} ${consequence}`);
}

/** @param {Element} menu */
function bar(menu) {
  const id = h("input", { placeholder: "Find a message by id", "aria-label": "Message id" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    if (id.value.trim()) once(id, () => act(() => findMessage(id.value.trim())));
  };
  return h(
    "header",
    { class: "bar" },
    menu,
    h("a", { href: "#/", class: "brand" }, brand(), h("span", { class: "machine" }, live.machine)),
    maySomewhere("receive") && h("form", { role: "search", onsubmit }, id),
    button("Theme", switchTheme),
    button("Sign out", signOut),
  );
}

async function start() {
  useTheme(localStorage.getItem(THEME));
  addEventListener("hashchange", () => location.hash.startsWith(TICKET) && location.reload());
  ignoreRepeats();
  const identity = await signIn();
  live.machine = identity.machine;
  signInAs(identity);
  await refresh();

  const [main, stale, navigation] = [
    h("main", { tabindex: -1 }),
    h("div", { role: "alert" }),
    tree(),
  ];
  /** @param {boolean} open */
  const showMenu = (open) => {
    menu.ariaExpanded = String(document.body.classList.toggle("menu-open", open));
  };
  const menu = button("Menu", () => showMenu(menu.ariaExpanded !== "true"), "menu");
  navigation.element.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("a")) showMenu(false);
  });
  const skip = button("Skip to the page", () => main.focus(), "skip");
  const content = h("div", { class: "content" }, stale, main);
  document.body.replaceChildren(skip, bar(menu), navigation.element, content, toasts);
  document.body.className = "frame";

  /** @type {Page | undefined} */
  let page;
  const show = () => {
    if (isProblem(live.failure, "unauthorized")) return location.reload();
    update(stale, staleness());
    // A page that was drawn without an answer would say that all is well and nothing waits.
    if (!live.isKnown) return;
    if (!page) {
      page = namedPage();
      document.title = `${page.title} · ${live.machine} · Waypost`;
      main.replaceChildren(page.element);
    }
    navigation.refresh();
    page.refresh?.();
  };
  addEventListener("hashchange", () => {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    page?.close?.();
    page = undefined;
    showMenu(false);
    show();
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  });
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  watch(show);
  showMenu(false);
  show();
}

await start();
