import { signIn } from "../api.js";
import { h } from "../dom.js";

function submit(event) {
  event.preventDefault();
  signIn(event.target.elements.token.value.trim());
}

export default function signInPage(refused) {
  return h(
    "form.notice",
    { on: { submit } },
    h("h1", "Sign in"),
    h(
      "p",
      "Open the link that ",
      h("code", "hermes-es serve"),
      " printed, or paste the text of the file ",
      h("code", "token"),
      " in its home.",
    ),
    h("input", {
      name: "token",
      type: "password",
      autocomplete: "current-password",
      required: true,
      placeholder: "Token",
      "aria-label": "Token",
    }),
    refused && h("p.problem", { role: "alert" }, "That token is not known here."),
    h("button.primary", "Sign in"),
  );
}
