for (const player of document.querySelectorAll(".player")) {
  const find = (selector) => player.querySelector(selector);
  const clip = JSON.parse(find("script").textContent);
  const slider = find("input[type=range]"), stage = find(".stage");
  const charts = player.closest(".sequence").querySelectorAll(".panel svg");
  // Enough decimals to tell each frame's time from the next one's.
  const step = (clip.times.at(-1) - clip.times[0]) / clip.times.length;
  const time = () => clip.times[slider.value].toFixed(Math.max(0, Math.min(20, Math.ceil(0.5 - Math.log10(step)))));
  let clicks = [];

  function showFrame() {
    const n = Number(slider.value);
    find("img").src = clip.frames[n];
    find("output").textContent = time();
    find(".trails").setAttribute("transform", `matrix(${clip.cameras[n]})`);
    player.querySelectorAll(".mark").forEach((mark, thing) => {
      const place = clip.marks[thing][n];
      mark.hidden = !place;
      if (place) {
        mark.style.left = `${(100 * place[0]) / clip.width}%`;
        mark.style.top = `${(100 * place[1]) / clip.height}%`;
      }
    });
    for (const chart of charts) {
      const { low, high } = chart.dataset;
      const at = (1000 * (clip.times[n] - low)) / (high - low);
      chart.querySelector(".cursor").setAttribute("d", `M${at} 0v1000`);
    }
  }

  function showFlag(name, value) {
    find(`.${name}`).textContent = `--${name} ${value}`;
    find(`.${name}`).parentElement.hidden = !value;
  }

  function showClicks() {
    const last = clicks.at(-1), first = clicks[0];
    const sides = [0, 1].map((axis) => Math.abs(last[axis] - first[axis]));
    const corner = [0, 1].map((axis) => Math.min(last[axis], first[axis]));
    const pixels = Math.hypot(...sides), length = find(".length").value.replaceAll(" ", "");
    showFlag("follow", [...last.slice(0, 2).map(Math.round), last[2]].join(","));
    showFlag("scale", pixels >= 1 ? `${Number(pixels.toFixed(1))}px=${length}` : "");
    showFlag("region", Math.min(...sides) >= 8 ? [...corner, ...sides].map(Math.round).join(",") : "");
    find(".ruler").setAttribute("d", `M${first[0]} ${first[1]}L${last[0]} ${last[1]}`);
  }

  slider.addEventListener("input", showFrame);
  find(".length").addEventListener("input", showClicks);
  stage.addEventListener("click", (event) => {
    const box = stage.getBoundingClientRect();
    const x = ((event.clientX - box.left) / box.width) * clip.width;
    const y = ((event.clientY - box.top) / box.height) * clip.height;
    clicks = [...clicks.slice(-1), [x, y, time()]];
    showClicks();
  });
  for (const button of player.querySelectorAll("button")) {
    const code = button.previousElementSibling;
    button.addEventListener("click", () => {
      getSelection().selectAllChildren(code);
      navigator.clipboard?.writeText(code.textContent);
    });
  }
  for (const chart of charts) {
    chart.addEventListener("click", (event) => {
      const box = chart.getBoundingClientRect(), { low, high } = chart.dataset;
      const at = Number(low) + ((event.clientX - box.left) / box.width) * (high - low);
      const gaps = clip.times.map((own) => Math.abs(own - at));
      slider.value = gaps.indexOf(Math.min(...gaps));
      showFrame();
    });
  }
  showFrame();
}
