#if !NET
using System.Globalization;
using System.Reflection;
using System.Text.RegularExpressions;

namespace Tests;

/// <summary>Compares the library with Mono's reference assembly for System.Messaging.</summary>
public sealed class SurfaceTests : Fixture
{
    private const BindingFlags All = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static | BindingFlags.FlattenHierarchy;

    public void The_manual_lists_exactly_what_is_left_out()
    {
        AppDomain.CurrentDomain.ReflectionOnlyAssemblyResolve += (_, wanted) => Assembly.ReflectionOnlyLoad(wanted.Name);
        var types = Assembly.ReflectionOnlyLoadFrom("/usr/lib/mono/4.8-api/System.Messaging.dll").GetExportedTypes();
        var (missing, members, present) = (new SortedSet<string>(StringComparer.Ordinal), 0, 0);
        foreach (var theirs in types)
        {
            var wanted = Members(theirs).SelectMany(member => Shapes(member).Take(1).Select(shape => (member.Name, Shape: shape))).ToList();
            members += wanted.Count;
            if (typeof(Message).Assembly.GetType($"Waypost.Messaging.{theirs.Name}") is not { IsPublic: true } ours)
            {
                missing.Add(theirs.Name);
                continue;
            }

            True(theirs.IsSealed || !ours.IsSealed, $"{ours.Name} is sealed");
            True(theirs.BaseType is null || Bases(ours).Contains(theirs.BaseType.Name), $"{ours.Name} is no {theirs.BaseType?.Name}");
            var offered = new HashSet<string>(Members(ours).SelectMany(Shapes));
            present += wanted.Count(member => offered.Contains(member.Shape));
            missing.UnionWith(wanted.Where(member => !offered.Contains(member.Shape)).Select(member => $"{theirs.Name}.{member.Name}"));
        }

        // The first cell of each row names what is left out. A name after a dot belongs to the last type named.
        var section = Regex.Match(File.ReadAllText("docs/dotnet.md"), @"## Left out of System.Messaging\n(.*?)\n## ", RegexOptions.Singleline).Groups[1].Value;
        var (listed, type) = (new SortedSet<string>(StringComparer.Ordinal), "");
        foreach (var name in Regex.Matches(section, @"(?m)(?<=^\|[^|]*)`([\w.]+)`").Cast<Match>().Select(match => match.Groups[1].Value))
        {
            listed.Add(name[0] == '.' ? type + name : name);
            type = name[0] == '.' ? type : name.Split('.')[0];
        }

        Equal(missing, listed);
        Contains($"{types.Count(one => !missing.Contains(one.Name))} of its {types.Length} types", section);
        Contains($"{present} of their {members} members", section);
    }

    private static IEnumerable<string> Bases(Type type) => type.BaseType is { } parent ? Bases(parent).Append(parent.Name) : [];

    /// <summary>The public and protected members, without accessors, the values of enums' own fields, and overrides of what the framework declares.</summary>
    private static IEnumerable<MemberInfo> Members(Type type) => type.GetMembers(All).Where(member =>
        member.DeclaringType.Namespace.Contains(".Messaging") && member switch
        {
            MethodInfo method => IsOpen(method) && !method.IsSpecialName && IsOwn(method),
            ConstructorInfo constructor => IsOpen(constructor),
            PropertyInfo property => IsOpen(property.GetMethod) && IsOwn(property.GetMethod),
            EventInfo happening => IsOpen(happening.AddMethod),
            FieldInfo field => field.IsPublic && !field.IsSpecialName,
            _ => false,
        });

    private static bool IsOpen(MethodBase method) => method.IsPublic || method.IsFamily;

    private static bool IsOwn(MethodInfo method) => method.GetBaseDefinition().DeclaringType.Namespace.Contains(".Messaging");

    /// <summary>The ways that source code can use a member, the fullest first. A constant's shape has its number.</summary>
    private static IEnumerable<string> Shapes(MemberInfo member)
    {
        var name = $"{(member is MethodBase { IsStatic: true } or FieldInfo { IsStatic: true } ? "static " : "")}{member.Name}";
        switch (member)
        {
            case MethodBase method:
                var parameters = method.GetParameters();
                return Enumerable.Range(0, parameters.Count(one => one.IsOptional) + 1).Select(omitted =>
                    $"{(method as MethodInfo)?.ReturnType.Name} {name}({string.Join(", ", parameters.Take(parameters.Length - omitted).Select(one => one.ParameterType.Name))})");
            case PropertyInfo property:
                var read = $"{property.PropertyType.Name} {name}";
                return property.SetMethod is { } setter && IsOpen(setter) ? [$"{read} set", read] : [read];
            case FieldInfo { IsLiteral: true } constant:
                return [$"{name} = {Convert.ToInt64(constant.GetRawConstantValue(), CultureInfo.InvariantCulture)}"];
            default:
                return [name];
        }
    }
}
#endif
