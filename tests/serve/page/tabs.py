"""One browser tab interface over Playwright (Chromium) and Selenium (Firefox)."""

import json
from contextlib import suppress

from playwright.sync_api import Error as PlaywrightError
from selenium.webdriver import ActionChains, Keys

from tests.waiting import wait_until

MAX_RELOAD_COUNT = 3


class Tab:
    def wait_for_expression(self, expression):
        try:
            return wait_until(lambda: self.evaluate(expression))
        except AssertionError as error:
            messages = "[...document.querySelectorAll('#toast, #tasks, #loading, #toolbar p')]"
            error.add_note(f"{expression}: {self.evaluate(f'{messages}.map(n => n.innerText)')}")
            raise

    def wait_for_value(self, get_value, expected):
        with suppress(AssertionError):
            wait_until(lambda: get_value() == expected)
        assert (value := get_value()) == expected, f"{value} != {expected}"

    def poll_server(self):
        """Make the page poll now instead of after its interval, as when its tab is shown again."""
        self.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def get_property(self, selector, expression):
        return self.evaluate(f"{_build_query(selector)}.{expression}")

    def wait_for_text(self, selector, text):
        self.wait_for_expression(
            f"{_build_query(selector)}?.innerText.includes({json.dumps(text)})"
        )

    def wait_for_count(self, selector, count):
        self.wait_for_expression(
            f"document.querySelectorAll({json.dumps(selector)}).length === {count}"
        )

    def open(self, url):
        self.goto(url)
        if job := url.partition("job=")[2]:  # a hash change does not reload the page
            self.wait_for_expression(
                f"{_build_query('#jobs [aria-current=true]')}?.dataset.key === '{job}'"
            )
        self.wait_for_frame()

    def wait_for_frame(self):
        self.wait_for_expression(
            f"{_build_query('#workspace')}?.hidden === false && {_build_query('#loading')}.hidden"
        )

    def get_point(self, selector, x=0.5, y=0.5):
        area = self.get_property(selector, "getBoundingClientRect().toJSON()")
        return round(area["x"] + x * area["width"]), round(area["y"] + y * area["height"])

    def click(self, selector, x=0.5, y=0.5):
        self.drag(self.get_point(selector, x, y))

    def fill(self, selector, text):
        self.click(selector)
        self.press("Control+a")
        self.press(" ".join(text))

    def save(self):
        self.wait_for_text("#summary", "unsaved")
        self.press("Control+s")
        self.wait_for_expression(f"!{_build_query('#summary')}.innerText.includes('unsaved')")


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page = page
        self.goto, self.reload = page.goto, page.reload

    def evaluate(self, expression):
        for _ in range(MAX_RELOAD_COUNT):
            try:
                return self.page.evaluate(expression)
            except PlaywrightError:  # the page may have reloaded itself
                self.page.wait_for_load_state()
        return self.page.evaluate(expression)

    def press(self, keys):
        for key in keys.split():
            self.page.keyboard.press(key)

    def set_key(self, key, *, is_down):
        (self.page.keyboard.down if is_down else self.page.keyboard.up)(key)

    def drag(self, start, *waypoints):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        for waypoint in waypoints:
            self.page.mouse.move(*waypoint, steps=2)
        self.page.mouse.up()

    def double_click(self, selector):
        self.page.mouse.dblclick(*self.get_point(selector), delay=100)


class FirefoxTab(Tab):
    def __init__(self, driver):
        self._driver, self.goto, self.reload = driver, driver.get, driver.refresh

    def evaluate(self, expression):
        return self._driver.execute_script(f"return {expression}")

    def press(self, keys):
        actions = ActionChains(self._driver)
        for key in keys.split():
            names = [name.replace("Arrow", "") for name in key.split("+")]
            chord = [getattr(Keys, name.upper()) if len(name) > 1 else name for name in names]
            for code in chord:
                actions.key_down(code)
            for code in reversed(chord):
                actions.key_up(code)
        actions.perform()

    def set_key(self, key, *, is_down):
        actions = ActionChains(self._driver)
        (actions.key_down if is_down else actions.key_up)(key).perform()

    def drag(self, start, *waypoints):
        actions = ActionChains(self._driver, duration=0)
        pointer = actions.w3c_actions.pointer_action
        pointer.move_to_location(*start).pointer_down()
        for waypoint in waypoints:
            pointer.move_to_location(*waypoint)
        pointer.pointer_up()
        actions.perform()

    def double_click(self, selector):
        actions = ActionChains(self._driver, duration=0)
        pointer = actions.w3c_actions.pointer_action
        pointer.move_to_location(*self.get_point(selector)).double_click()
        actions.perform()


def _build_query(selector):
    return f"document.querySelector({json.dumps(selector)})"
