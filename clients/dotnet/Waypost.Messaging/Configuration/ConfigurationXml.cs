using System.Text;
using System.Text.RegularExpressions;
using System.Xml;
using System.Xml.Linq;

namespace Waypost.ServiceModel;

/// <summary>Elements and attributes that know their file, and whose names ignore letter case.</summary>
internal static class ConfigurationXml
{
    private const int LargestFileBytes = 1 << 20;

    private static readonly Regex Declaration = new("""^\s*<\?xml[^>]*?encoding\s*=\s*["']([^"'>]*)""");

    public static XElement Load(string path)
    {
        var text = ReadText(path);

        // A blank line before <?xml is a common slip.
        var trimmed = text.TrimStart();
        var origin = new Origin(path, LineEnds(text.Remove(text.Length - trimmed.Length)));
        try
        {
            // Without a DTD, no entity is fetched or expanded.
            using var reader = XmlReader.Create(new StringReader(trimmed), new() { DtdProcessing = DtdProcessing.Prohibit });
            var document = XDocument.Load(reader, LoadOptions.SetLineInfo);
            document.AddAnnotation(origin);
            return document.Root!;
        }
        catch (XmlException) when (text.IndexOf("<!DOCTYPE", StringComparison.Ordinal) is >= 0 and var at)
        {
            throw new ServiceConfigurationException(
                path, LineEnds(text.Remove(at)) + 1, "a DOCTYPE is not read, because its entities could name other files; remove it");
        }
        catch (XmlException cause)
        {
            throw new ServiceConfigurationException(path, origin.SkippedLines + Math.Max(1, cause.LineNumber), $"this is not well-formed XML: {cause.Message}");
        }
    }

    /// <summary>Says where an element stands that another parser has read, so that mistakes in it name that place.</summary>
    public static void Locate(XElement root, string path, int line) => new XDocument(root).AddAnnotation(new Origin(path, line));

    public static bool Is(this XName name, params string[] any) => any.Contains(name.LocalName, StringComparer.OrdinalIgnoreCase);

    public static IEnumerable<XElement> Named(this XElement element, string name) => element.Elements().Where(child => child.Name.Is(name));

    public static IEnumerable<XElement> Named(this IEnumerable<XElement> elements, string name) => elements.SelectMany(element => element.Named(name));

    /// <summary>Without those of other vocabularies, such as xdt:Transform, and .NET's lockItem and kin.</summary>
    public static IEnumerable<XAttribute> OwnAttributes(this XElement element) => element.Attributes().Where(attribute =>
        !attribute.IsNamespaceDeclaration && attribute.Name.Namespace == XNamespace.None && !attribute.Name.LocalName.StartsWith("lock", StringComparison.Ordinal));

    /// <summary>Null also if it is empty.</summary>
    public static XAttribute? Given(this XElement element, string name) =>
        element.OwnAttributes().FirstOrDefault(attribute => attribute.Name.Is(name) && attribute.Value.Trim().Length > 0);

    public static string? Text(this XElement element, string name) => element.Given(name)?.Value.Trim();

    public static ServiceConfigurationException Unknown(this XAttribute attribute) =>
        attribute.Mistake($"is not an attribute of <{attribute.Parent?.Name.LocalName}>; check its spelling");

    public static ServiceConfigurationException Mistake(this XObject place, string cause)
    {
        var origin = place.Document!.Annotation<Origin>()!;
        var line = origin.SkippedLines + ((IXmlLineInfo)place).LineNumber;

        // Mono's parser of app.config keeps no lines.
        return new(origin.Path, line > 0 ? line : null, place is XAttribute ? $"{place} {cause}" : cause);
    }

    /// <summary>A remark that names file and line, as a mistake does.</summary>
    public static string Note(this XObject place, string text) => place.Mistake(text).Message;

    private static int LineEnds(string text) => text.Count(letter => letter == '\n');

    /// <summary>The encoding that the XML declaration names, or else UTF-8.</summary>
    private static Encoding DeclaredEncoding(string path, byte[] bytes)
    {
        var name = Declaration.Match(Encoding.ASCII.GetString(bytes)) is { Success: true } match ? match.Groups[1].Value.Trim() : "utf-8";

        // A declaration that could be read as ASCII is not in UTF-16, whatever it claims.
        if (name.StartsWith("utf", StringComparison.OrdinalIgnoreCase))
        {
            return Encoding.UTF8;
        }

        try
        {
            var (writing, reading) = (EncoderFallback.ExceptionFallback, new DecoderReplacementFallback("\uFFFD"));
#if NET
            return CodePagesEncodingProvider.Instance.GetEncoding(name, writing, reading) ?? Encoding.GetEncoding(name, writing, reading);
#else
            return Encoding.GetEncoding(name, writing, reading);
#endif
        }
        catch (ArgumentException)
        {
            throw new ServiceConfigurationException(path, 1, $"the encoding \"{name}\" is not known; save and declare the file as UTF-8");
        }
    }

    private static string ReadText(string path)
    {
        try
        {
            using var file = new BinaryReader(File.OpenRead(path));
            var bytes = file.ReadBytes(LargestFileBytes + 1);
            if (bytes.Length > LargestFileBytes)
            {
                throw new ServiceConfigurationException(path, null, "it is over 1 MiB; put the endpoints in a file of their own");
            }

            // A byte-order mark counts before the declaration.
            var reader = new StreamReader(new MemoryStream(bytes), DeclaredEncoding(path, bytes));
            var text = reader.ReadToEnd();
            return text.IndexOf('\uFFFD') is >= 0 and var at
                ? throw new ServiceConfigurationException(path, LineEnds(text.Remove(at)) + 1, $"this is not {reader.CurrentEncoding.WebName.ToUpperInvariant()}; save the file as UTF-8")
                : text;
        }
        catch (Exception cause) when (cause is IOException or UnauthorizedAccessException)
        {
            throw new ServiceConfigurationException(path, null, $"cannot read it: {cause.Message}");
        }
    }

    private sealed class Origin(string path, int skippedLines)
    {
        public string Path => path;

        public int SkippedLines => skippedLines;
    }
}
