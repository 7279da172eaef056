package io.cacheguard;

import com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.databind.BeanDescription;
import com.fasterxml.jackson.databind.DeserializationConfig;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.deser.ValueInstantiator;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.module.SimpleValueInstantiators;
import com.fasterxml.jackson.datatype.jdk8.Jdk8Module;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.SortedMap;
import java.util.SortedSet;
import org.springframework.core.ResolvableType;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.serializer.SerializationException;
import org.springframework.objenesis.SpringObjenesis;
import org.springframework.util.LinkedCaseInsensitiveMap;
import org.springframework.util.ReflectionUtils;

/**
 * Plain JSON, read as a type that the code declares: cached data never names a class.
 *
 * <p>It stands in for Java serialization, so it copies fields and needs no constructor. Jackson's annotations are
 * ignored: they describe what a web client may see, and a cache must give back everything.
 */
final class JsonSerializer<V> implements RedisSerializer<V> {
  private static final ObjectMapper MAPPER = JsonMapper.builder()
      .disable(MapperFeature.USE_ANNOTATIONS, MapperFeature.USE_GETTERS_AS_SETTERS)
      .visibility(PropertyAccessor.ALL, Visibility.NONE)
      .visibility(PropertyAccessor.FIELD, Visibility.ANY)
      .enable(DeserializationFeature.FAIL_ON_MISSING_CREATOR_PROPERTIES, DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
      .disable(DeserializationFeature.ACCEPT_FLOAT_AS_INT, DeserializationFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
      .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS, SerializationFeature.FAIL_ON_EMPTY_BEANS)
      .enable(SerializationFeature.WRITE_DATES_WITH_ZONE_ID)
      .addModules(new JavaTimeModule(), new Jdk8Module(), instantiators())
      .build();

  private final JavaType type;
  private final ObjectReader reader;

  JsonSerializer(ResolvableType declared) {
    type = javaType(declared, 0);
    reader = MAPPER.readerFor(type);
  }

  /** Refuses a value that would come back changed, such as a subclass of the declared type. */
  @Override
  public byte[] serialize(V value) {
    try {
      byte[] json = MAPPER.writeValueAsBytes(value);
      if (same(value, reader.readValue(json))) {
        return json;
      }
    } catch (IOException | RuntimeException e) {
      throw new SerializationException("JSON can't hold this " + type.toCanonical(), e);
    }
    throw new SerializationException("JSON would change this " + type.toCanonical());
  }

  @Override
  public V deserialize(byte[] json) {
    try {
      return reader.readValue(json);
    } catch (IOException e) {
      throw new SerializationException("not the JSON of a " + type.toCanonical(), e);
    }
  }

  private static JavaType javaType(ResolvableType type, int depth) {
    var factory = MAPPER.getTypeFactory();
    if (type.isArray()) {
      return factory.constructArrayType(javaType(type.getComponentType(), depth));
    }
    // A bound such as T extends Comparable<T> never ends.
    return !type.hasGenerics() || depth > 8 ? factory.constructType(type.toClass()) : factory.constructParametricType(
        type.toClass(), Arrays.stream(type.getGenerics()).map(t -> javaType(t, depth + 1)).toArray(JavaType[]::new));
  }

  private static boolean same(Object value, Object copy) {
    if (value == null || copy == null) {
      return value == copy;
    }
    if ((value instanceof Map || value instanceof Collection) && !sameBesidesItems(value, copy)) {
      return false;
    }
    if (value instanceof Map<?, ?> map) {
      return copy instanceof Map<?, ?> other
          && same(map.keySet(), other.keySet()) && same(map.values(), other.values());
    }
    if (value instanceof Collection<?> items) {
      if (!(copy instanceof Collection<?> others) || items.size() != others.size()
          || items instanceof Set != others instanceof Set) {
        return false;
      }
      Iterator<?> other = others.iterator();
      return items.stream().allMatch(item -> same(item, other.next()));
    }
    if (value instanceof Object[] items) {
      return copy instanceof Object[] others && same(Arrays.asList(items), Arrays.asList(others));
    }
    if (isJdk(copy.getClass()) || copy instanceof Enum || copy instanceof JsonNode) {
      return copy instanceof JsonNode ? copy.toString().equals(value.toString()) : Objects.deepEquals(copy, value);
    }
    return sameFields(value, copy, fields(copy.getClass()));
  }

  /** JSON keeps a container's items, but neither how it compares keys nor what a subclass adds, such as a total. */
  private static boolean sameBesidesItems(Object value, Object copy) {
    if (value instanceof ArrayList || value instanceof HashMap) {
      List<Field> added = fields(value.getClass()).stream().filter(field -> !isJdk(field.getDeclaringClass())).toList();
      return added.isEmpty() || sameFields(value, copy, added);
    }
    return Objects.equals(keyRule(value), keyRule(copy));
  }

  private static Object keyRule(Object container) {
    if (container instanceof LinkedCaseInsensitiveMap<?> row) {
      return row.getLocale();
    }
    return container instanceof SortedMap<?, ?> map ? map.comparator()
        : container instanceof SortedSet<?> set ? set.comparator() : null;
  }

  private static List<Field> fields(Class<?> type) {
    List<Field> fields = new ArrayList<>();
    ReflectionUtils.doWithFields(type, fields::add,
        field -> (field.getModifiers() & (Modifier.STATIC | Modifier.TRANSIENT)) == 0);
    return fields;
  }

  private static boolean sameFields(Object value, Object copy, List<Field> fields) {
    return value.getClass() == copy.getClass() && fields.stream().allMatch(field -> field.trySetAccessible()
        && same(ReflectionUtils.getField(field, value), ReflectionUtils.getField(field, copy)));
  }

  private static boolean isJdk(Class<?> type) {
    return type.getClassLoader() == null || type.getClassLoader() == ClassLoader.getPlatformClassLoader();
  }

  private static SimpleModule instantiators() {
    SpringObjenesis objenesis = new SpringObjenesis();
    SimpleModule module = new SimpleModule().addAbstractTypeMapping(Set.class, LinkedHashSet.class);
    module.setValueInstantiators(new SimpleValueInstantiators() {
      private static final long serialVersionUID = 1;

      @Override
      public ValueInstantiator findValueInstantiator(
          DeserializationConfig config, BeanDescription bean, ValueInstantiator usual) {
        Class<?> type = bean.getBeanClass();
        if (usual.canCreateUsingDefault() || type.isRecord() || isJdk(type) || !bean.getType().isConcrete()) {
          return usual;
        }
        return new ValueInstantiator.Base(type) {
          private static final long serialVersionUID = 1;

          @Override
          public boolean canCreateUsingDefault() {
            return true;
          }

          @Override
          public Object createUsingDefault(DeserializationContext context) {
            return objenesis.newInstance(type);
          }
        };
      }
    });
    return module;
  }
}
