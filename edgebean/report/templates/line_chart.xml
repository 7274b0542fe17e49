{% set colours = ["#1b7f5c", "#4c6ef5", "#e08a00", "#a347ba", "#6b7280"] %}
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 520 350" font-family="system-ui, sans-serif" font-size="14" text-anchor="middle">
  {% for place, label in y_ticks %}
  <path d="M{{ area.left }} {{ place }}H{{ area.right }}" stroke="#dde3df"/>
  <text x="{{ area.left - 8 }}" y="{{ place + 5 }}" text-anchor="end">{{ label }}</text>
  {% endfor %}
  {% for place, label in x_ticks %}
  <path d="M{{ place }} {{ area.bottom }}v5" stroke="#1c2520"/>
  <text x="{{ place }}" y="{{ area.bottom + 20 }}">{{ label }}</text>
  {% endfor %}
  <path d="M{{ area.left }} {{ area.top }}V{{ area.bottom }}H{{ area.right }}" fill="none" stroke="#1c2520"/>
  <text x="{{ (area.left + area.right) / 2 }}" y="344">{{ x.title }}</text>
  <text transform="translate(16 {{ (area.top + area.bottom) / 2 }}) rotate(-90)">{{ y.title }}</text>
  {% if limit %}
  <path d="M{{ area.left }} {{ limit[1] }}H{{ area.right }}" stroke="firebrick" stroke-dasharray="6 4"/>
  <text x="{{ area.right }}" y="{{ limit[1] - 5 }}" text-anchor="end" fill="firebrick">{{ limit[0] }}</text>
  {% endif %}
  {% for line, points in lines %}
  {% set colour = loop.cycle(*colours) %}
  {% if line.style != "dots" %}
  <polyline points="{{ points|map('join', ',')|join(' ') }}" fill="none" stroke="{{ colour }}" stroke-width="2"/>
  {% endif %}
  {% if line.style != "line" %}
  <g fill="{{ colour }}">{% for across, up in points %}<circle cx="{{ across }}" cy="{{ up }}" r="2.5"/>{% endfor %}</g>
  {% endif %}
  {% endfor %}
  <text x="260" y="18">{% for line, _ in lines %}<tspan dx="12" fill="{{ loop.cycle(*colours) }}">● {{ line.label }}</tspan>{% endfor %}</text>
</svg>
